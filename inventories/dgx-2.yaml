# Two DGX-2 without a scheduler: mpirun starts on the first, which busbw reaches over SSH.
name: dgx2
launcher: {kind: mpirun, head: dgx2-a}
nccl_tests: /opt/nccl-tests/build
nodes:
  - hosts: [dgx2-a, dgx2-b]
    gpu: V100-SXM3
    gpus: 16
    nics: [mlx5_0, mlx5_1, mlx5_2, mlx5_3, mlx5_6, mlx5_7, mlx5_8, mlx5_9]
    nic_gbps: 100
