# Two GPUs share each NIC, every NIC of a rack is on one leaf, and nccl-tests runs in a pyxis container.
name: a100-racks
launcher:
  kind: slurm
  partition: a100
  account: infra
  mpi: pmix
  container:
    image: /shared/images/nccl-tests.sqsh
nccl_tests: /opt/nccl-tests/build  # inside the container
nodes:
  - hosts: a100-[01-15]
    gpu: A100-SXM
    gpus: 8
    nics: [mlx5_0, mlx5_1, mlx5_2, mlx5_3]
    nic_gbps: 200
fabric:
  adaptive_routing: true
  service_levels: {adaptive: 1, static: 0}
  leaves:
    - {name: rack1, hosts: "a100-[01-05]", uplinks: 20}
    - {name: rack2, hosts: "a100-[06-10]", uplinks: 20}
    - {name: rack3, hosts: "a100-[11-15]", uplinks: 20}
