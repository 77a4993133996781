# RoCE with ECMP, 2:1 oversubscribed, with two kinds of node.
name: roce
launcher:
  kind: slurm
  partition: train
  mpi: pmix
  setup:
    - module load cuda nccl openmpi
nccl_tests: /shared/nccl-tests/build
env:
  NCCL_SOCKET_IFNAME: bond0
  NCCL_IB_TC: 106  # the traffic class that the switches keep lossless
  NCCL_IB_QPS_PER_CONNECTION: 4  # more flows for ECMP to spread
nodes:
  - &node
    hosts: h200-[01-16]
    gpu: H200-SXM
    gpus: 8
    nics: [mlx5_0, mlx5_1, mlx5_2, mlx5_3, mlx5_4, mlx5_5, mlx5_6, mlx5_7]
    nic_gbps: 400
  - {<<: *node, hosts: "b200-[01-08]", gpu: B200}
fabric:
  kind: roce
  adaptive_routing: false
  leaves:
    - {name: tor1, hosts: "h200-[01-08]", uplinks: 32}
    - {name: tor2, hosts: "h200-[09-16]", uplinks: 32}
    - {name: tor3, hosts: "b200-[01-08]", uplinks: 32}
