# Queue pairs for each connection. Under ECMP each takes a path of its own, so more of them spread the load.
# Every launch draws new paths, hence the repeats.
collectives: [all_reduce, alltoall]
sizes: {min: 1M, factor: 4}
nodes: [all]
env: {NCCL_IB_QPS_PER_CONNECTION: [1, 2, 4, 8]}
iters: 10
warmup: 2
repeats: 3
