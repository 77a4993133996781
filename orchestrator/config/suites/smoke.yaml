# About a minute: do ranks start, and does data move?
collectives: [all_reduce]
sizes: {min: 1M, factor: 8}
nodes: [1, all]
gdr: [on]
iters: 5
warmup: 2
