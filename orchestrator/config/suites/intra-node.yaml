# 2, 4, 8 ... GPUs with NVLink on and off, then every pair of GPUs.
- collectives: [all_reduce]
  sizes: {min: 8, factor: 4}
  nodes: [1]
  gpus: ladder
  nvlink: [on, off]
  algo: [Ring, auto]
  iters: 10
  warmup: 2
- collectives: [all_reduce]
  sizes: {min: 256M, max: 1G}
  nodes: [1]
  gpus: pairs
  iters: 10
  warmup: 2
# Copies from the host, each GPU alone and then all at once: narrow and shared PCIe links. probe-gpu only.
- collectives: [host_to_gpu]
  sizes: {min: 256M, max: 512M}
  nodes: [1]
  gpus: [1, all]
  iters: 10
  warmup: 2
