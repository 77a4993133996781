# Two GB200 NVL72 racks. A node is a tray of 4 GPUs; NVLink joins a rack's 18 trays, and InfiniBand the racks.
name: nvl72
launcher: {kind: slurm, partition: gpu, mpi: pmix}
nccl_tests: /opt/nccl-tests/build
nodes:
  - hosts: tray[01-36]
    gpu: GB200
    gpus: 4
    nics: [mlx5_0, mlx5_1, mlx5_4, mlx5_5]  # in GPU order; with Data Direct too, without `_dma`
    nic_gbps: 400
fabric:
  adaptive_routing: true
  nvlink_domains:
    - {name: rack1, hosts: "tray[01-18]"}
    - {name: rack2, hosts: "tray[19-36]"}
  leaves:
    - {name: rack1-rail0, hosts: "tray[01-18]", nics: [mlx5_0], uplinks: 18}
    - {name: rack1-rail1, hosts: "tray[01-18]", nics: [mlx5_1], uplinks: 18}
    - {name: rack1-rail2, hosts: "tray[01-18]", nics: [mlx5_4], uplinks: 18}
    - {name: rack1-rail3, hosts: "tray[01-18]", nics: [mlx5_5], uplinks: 18}
    - {name: rack2-rail0, hosts: "tray[19-36]", nics: [mlx5_0], uplinks: 18}
    - {name: rack2-rail1, hosts: "tray[19-36]", nics: [mlx5_1], uplinks: 18}
    - {name: rack2-rail2, hosts: "tray[19-36]", nics: [mlx5_4], uplinks: 18}
    - {name: rack2-rail3, hosts: "tray[19-36]", nics: [mlx5_5], uplinks: 18}
