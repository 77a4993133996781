#!/bin/bash
unset SLURM_NTASKS SLURM_NPROCS SLURM_NTASKS_PER_NODE SLURM_NTASKS_PER_GPU SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_CPUS_PER_GPU SLURM_TRES_PER_TASK SLURM_GPUS SLURM_GPUS_PER_NODE SLURM_GPUS_PER_TASK SLURM_GPUS_PER_SOCKET SLURM_EXACT SLURM_LABELIO SLURM_HOSTFILE SLURM_NNODES SLURM_JOB_NUM_NODES
hostfile=$(mktemp)
trap 'rm -f "$hostfile"' EXIT
for host in node01 node02; do printf '%s\n' "$host" "$host"; done >"$hostfile"
SLURM_HOSTFILE=$hostfile srun --time=8 --distribution=arbitrary --ntasks=4 --gres=gpu:2 --gpu-bind=none --overlap --whole --cpu-bind=none --export=ALL --kill-on-bad-exit=1 --mpi=pmix env -u NCCL_PROTO -u NCCL_P2P_DISABLE -u NCCL_DEBUG_FILE -u NCCL_TESTS_SPLIT -u NCCL_TESTS_SPLIT_MASK -u NCCL_TESTS_MIN_BW NCCL_MNNVL_ENABLE=0 NCCL_ALGO=Ring NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV,NET CUDA_DEVICE_ORDER=PCI_BUS_ID /tmp/recorded/nccl-tests/all_reduce_perf -b 536870912 -e 1073741824 -f 2 -n 20 -w 5 -c 1 -g 1
