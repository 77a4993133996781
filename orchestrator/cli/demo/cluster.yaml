# A simulated cluster. `busbw demo` leaves a copy of this file in its hunt's folder, beside the fabric's files.
# Change the faults there to rehearse with `busbw run` and `busbw hunt`.
name: demo
launcher:
  kind: simulate
  faults:
    - {cause: slow-link, host: gpu17, nic: mlx5_2, share: 0.5}
    - {cause: link-flap, host: gpu58, nic: mlx5_0, share: 0.4}
    - {cause: slow-nvlink, host: gpu42, gpu: 5, share: 0.7}
    - {cause: bad-uplink, cable: ["leaf-3-0:43", "spine-0-1:27"], share: 0.3}
nodes:
  - hosts: gpu[01-64]
    gpu: H100-SXM
    gpus: 8
    nics: [mlx5_0, mlx5_1, mlx5_2, mlx5_3]
    nic_gbps: 400
fabric:
  adaptive_routing: true
  ibnetdiscover: fabric/ibnetdiscover.txt.gz
  routes: fabric/routes.txt.gz
