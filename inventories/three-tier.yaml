# Two pods of two racks, with cores between them. Sweeps keep their node sets inside a rack, then inside a pod.
name: two-pods
launcher:
  kind: slurm
  partition: gpu
  mpi: pmix
nccl_tests: /opt/nccl-tests/build
nodes:
  - hosts: gpu[01-32]
    gpu: H100-SXM
    gpus: 8
    nics: [mlx5_0, mlx5_1, mlx5_2, mlx5_3]
    nic_gbps: 400
fabric:
  adaptive_routing: true
  leaves:
    - {name: leaf1, hosts: "gpu[01-08]", uplinks: 32}
    - {name: leaf2, hosts: "gpu[09-16]", uplinks: 32}
    - {name: leaf3, hosts: "gpu[17-24]", uplinks: 32}
    - {name: leaf4, hosts: "gpu[25-32]", uplinks: 32}
  switches:
    - {name: spines-a, children: "leaf[1-2]"}
    - {name: spines-b, children: "leaf[3-4]"}
    - {name: cores, children: [spines-a, spines-b]}
  # In the place of `leaves` and `switches`, what `busbw discover --fabric fabric` saves gives every cable:
  # ibnetdiscover: fabric/ibnetdiscover.txt
  # routes: fabric/dump_fts.txt
