# Each node alone, then 2, 4 ... all, with GDR on and off.
collectives: [all_reduce, all_gather, alltoall]
sizes: {min: 8, factor: 4}
nodes: ladder
gdr: [on, off]
iters: 10
warmup: 2
