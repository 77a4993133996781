# Twelve nodes of 8 MI300X on RoCE, measured with rccl-tests.
name: mi300x
launcher:
  kind: slurm
  partition: amd
  mpi: pmix
  setup:
    - module load rocm openmpi
nccl_tests: /opt/rccl-tests/build
nodes:
  - hosts: mi[01-12]
    gpu: MI300X
    gpus: 8
    nics: [mlx5_0, mlx5_2, mlx5_3, mlx5_4, mlx5_5, mlx5_7, mlx5_8, mlx5_9]  # in the order that HIP numbers the GPUs
    nic_gbps: 400
fabric:
  kind: roce
  leaves:
    - {name: tor1, hosts: "mi[01-04]", uplinks: 32}
    - {name: tor2, hosts: "mi[05-08]", uplinks: 32}
    - {name: tor3, hosts: "mi[09-12]", uplinks: 32}
