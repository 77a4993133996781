# Everything in the other suites, with repeats, plus half the NICs and adaptive routing on against off.
- &base
  collectives: [all_reduce, all_gather, alltoall]
  sizes: {min: 8, factor: 4}
  nodes: ladder
  gdr: [on, off]
  iters: 10
  warmup: 2
  repeats: 3
- &whole {<<: *base, collectives: [all_reduce], nodes: [all], gdr: [on], nics: [half]}
- {<<: *whole, nics: [all], adaptive_routing: [on, off]}
- &alone {<<: *whole, nics: [all], nodes: [1], gpus: ladder, nvlink: [on, off], algo: [Ring, auto]}
- {<<: *alone, gpus: pairs, nvlink: [on], algo: [Ring], sizes: {min: 256M, max: 1G}}
- &tuning {<<: *whole, nics: [all], nodes: [1, all], algo: [auto, Tree, NVLS, NVLSTree]}
- {<<: *tuning, algo: [Ring, Tree], proto: [Simple, LL]}
- {<<: *tuning, algo: [Ring], channels: [4, 8, 16, 32]}
- {<<: *whole, collectives: [host_to_gpu], nics: [all], nodes: [1], gpus: [1, all], sizes: {min: 256M, max: 512M}}
