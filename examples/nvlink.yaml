# With NVLink off, GPUs talk through host memory.
collectives: [all_reduce]
nodes: [1]
gpus: ladder
nvlink: [on, off]
