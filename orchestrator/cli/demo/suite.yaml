collectives: [all_reduce]
sizes: {min: 8K, max: 8G, factor: 4}
nodes: [1, 2, 8, all]
gdr: [on, off]
iters: 10
