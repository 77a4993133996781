# Two units of 32 DGX H100, rail-optimised: NIC i of every node in a unit is on that unit's leaf i.
name: h100-pod
launcher: {kind: slurm, partition: gpu, mpi: pmix}
nccl_tests: /opt/nccl-tests/build
nodes:
  - hosts: dgx[001-064]
    gpu: H100-SXM
    gpus: 8
    nics: [mlx5_0, mlx5_3, mlx5_4, mlx5_5, mlx5_6, mlx5_9, mlx5_10, mlx5_11]  # compute NICs only, in GPU order
    nic_gbps: 400
fabric:
  adaptive_routing: true
  leaves:
    - {name: su1-rail0, hosts: "dgx[001-032]", nics: [mlx5_0], uplinks: 32}
    - {name: su1-rail1, hosts: "dgx[001-032]", nics: [mlx5_3], uplinks: 32}
    - {name: su1-rail2, hosts: "dgx[001-032]", nics: [mlx5_4], uplinks: 32}
    - {name: su1-rail3, hosts: "dgx[001-032]", nics: [mlx5_5], uplinks: 32}
    - {name: su1-rail4, hosts: "dgx[001-032]", nics: [mlx5_6], uplinks: 32}
    - {name: su1-rail5, hosts: "dgx[001-032]", nics: [mlx5_9], uplinks: 32}
    - {name: su1-rail6, hosts: "dgx[001-032]", nics: [mlx5_10], uplinks: 32}
    - {name: su1-rail7, hosts: "dgx[001-032]", nics: [mlx5_11], uplinks: 32}
    - {name: su2-rail0, hosts: "dgx[033-064]", nics: [mlx5_0], uplinks: 32}
    - {name: su2-rail1, hosts: "dgx[033-064]", nics: [mlx5_3], uplinks: 32}
    - {name: su2-rail2, hosts: "dgx[033-064]", nics: [mlx5_4], uplinks: 32}
    - {name: su2-rail3, hosts: "dgx[033-064]", nics: [mlx5_5], uplinks: 32}
    - {name: su2-rail4, hosts: "dgx[033-064]", nics: [mlx5_6], uplinks: 32}
    - {name: su2-rail5, hosts: "dgx[033-064]", nics: [mlx5_9], uplinks: 32}
    - {name: su2-rail6, hosts: "dgx[033-064]", nics: [mlx5_10], uplinks: 32}
    - {name: su2-rail7, hosts: "dgx[033-064]", nics: [mlx5_11], uplinks: 32}
