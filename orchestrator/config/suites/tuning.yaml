# One setting at a time against NCCL's own choice, twice each so that noise can be told from a gain.
# LL128 is left to NCCL: forced on hardware that lacks it, it corrupts data.
- &base
  collectives: [all_reduce]
  sizes: {min: 8, factor: 4}
  nodes: [1, all]
  algo: [auto, Ring, Tree, NVLS, NVLSTree]
  iters: 10
  warmup: 2
  repeats: 2
- {<<: *base, algo: [Ring, Tree], proto: [Simple, LL]}
- {<<: *base, algo: [Ring], channels: [4, 8, 16, 32]}
