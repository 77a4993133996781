# Eight simulated nodes, to try the examples on. Replace `launcher` and `nodes` with your own.
name: rehearsal
launcher: {kind: simulate}
nodes:
  - hosts: gpu[01-08]
    gpu: H100-SXM
    gpus: 8
    nics: [mlx5_0, mlx5_1, mlx5_2, mlx5_3]
    nic_gbps: 400
fabric:
  adaptive_routing: true
  leaves:
    - {name: leaf1, hosts: "gpu[01-04]", uplinks: 16}
    - {name: leaf2, hosts: "gpu[05-08]", uplinks: 16}
