#!/bin/bash
#SBATCH --job-name=busbw-test
#SBATCH --nodes=4
#SBATCH --nodelist='gpu[01-04]'
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --gres=gpu:8
#SBATCH --time=4
#SBATCH --no-requeue
#SBATCH --dependency=singleton

# Submit with `sbatch`, then read the folder of logs with `busbw report`.
logs=${BUSBW_LOGS:-busbw-logs}/round0001-$SLURM_JOB_ID
mkdir -p "$logs" || exit
unset SLURM_NTASKS SLURM_NPROCS SLURM_NTASKS_PER_NODE SLURM_NTASKS_PER_GPU SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_CPUS_PER_GPU SLURM_TRES_PER_TASK SLURM_GPUS SLURM_GPUS_PER_NODE SLURM_GPUS_PER_TASK SLURM_GPUS_PER_SOCKET SLURM_EXACT SLURM_LABELIO SLURM_HOSTFILE SLURM_NNODES SLURM_JOB_NUM_NODES SLURM_NTASKS_PER_CORE SLURM_DISTRIBUTION SLURM_EXCLUSIVE SLURM_HINT SLURM_MEM_BIND SLURM_TRES_BIND SLURM_GRES SLURM_TIMELIMIT SLURM_WAIT SLURM_STDOUTMODE SLURM_STDERRMODE SRUN_OUTPUT SRUN_ERROR SLURM_UNBUFFEREDIO CUDA_VISIBLE_DEVICES

# Exit code 0 proves nothing, so each log carries the plan that `busbw report` holds it against.
record() {
  printf '# busbw %s\n' "$2" >"$logs/$1.log"
  ("$1") >>"$logs/$1.log" 2>&1 </dev/null
  printf '\n# busbw {"exit_code": %d}\n' $? >>"$logs/$1.log"
}

r1t1() {
  timeout --kill-after=30 61 srun --nodes=1 --nodelist=gpu01 --ntasks=2 --gres=gpu:8 --gpu-bind=none --overlap --whole --cpu-bind=none --export=ALL --propagate=NONE --kill-on-bad-exit=1 env -u NCCL_PROTO -u NCCL_P2P_DISABLE -u NCCL_DEBUG_FILE -u NCCL_TESTS_SPLIT -u NCCL_TESTS_SPLIT_MASK -u NCCL_TESTS_MIN_BW OMPI_MCA_coll_hcoll_enable=0 OMPI_MCA_coll_ucc_enable=0 OMPI_MCA_pml=ob1 'OMPI_MCA_btl=^openib,ofi,uct,usnic' 'OMPI_MCA_osc=^ucx' NCCL_IB_HCA==mlx5_0,mlx5_1 'NOTE=it'"'"'s $(date); `id` "x"' NCCL_ALGO=Ring NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV,NET CUDA_DEVICE_ORDER=PCI_BUS_ID /opt/nccl-tests/all_reduce_perf -b 1073741824 -e 1073741824 -f 2 -n 20 -w 5 -c 1 -g 1
}
record r1t1 '{"trial": {"id": "r1t1", "collective": "all_reduce", "hosts": ["gpu01"], "gpus": [0, 1], "sizes": {"min": 1073741824, "max": 1073741824, "factor": 2, "samples": 1}, "settings": {"gdr": null, "nvlink": true, "algo": "Ring", "proto": null, "channels": null, "adaptive_routing": null, "nics": [], "loopback": false, "env": [], "mnnvl": null}, "iters": 20, "warmup": 5, "purpose": "all_reduce nodes=1 gpus=2 nvlink=on algo=Ring", "repeat": 0, "budget_s": null}}' &

r1t2() {
  timeout --kill-after=30 61 srun --nodes=1 --nodelist=gpu02 --ntasks=2 --gres=gpu:8 --gpu-bind=none --overlap --whole --cpu-bind=none --export=ALL --propagate=NONE --kill-on-bad-exit=1 env -u NCCL_PROTO -u NCCL_P2P_DISABLE -u NCCL_DEBUG_FILE -u NCCL_TESTS_SPLIT -u NCCL_TESTS_SPLIT_MASK -u NCCL_TESTS_MIN_BW OMPI_MCA_coll_hcoll_enable=0 OMPI_MCA_coll_ucc_enable=0 OMPI_MCA_pml=ob1 'OMPI_MCA_btl=^openib,ofi,uct,usnic' 'OMPI_MCA_osc=^ucx' NCCL_IB_HCA==mlx5_0,mlx5_1 'NOTE=it'"'"'s $(date); `id` "x"' NCCL_ALGO=Ring NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV,NET CUDA_DEVICE_ORDER=PCI_BUS_ID /opt/nccl-tests/all_reduce_perf -b 1073741824 -e 1073741824 -f 2 -n 20 -w 5 -c 1 -g 1
}
record r1t2 '{"trial": {"id": "r1t2", "collective": "all_reduce", "hosts": ["gpu02"], "gpus": [0, 1], "sizes": {"min": 1073741824, "max": 1073741824, "factor": 2, "samples": 1}, "settings": {"gdr": null, "nvlink": true, "algo": "Ring", "proto": null, "channels": null, "adaptive_routing": null, "nics": [], "loopback": false, "env": [], "mnnvl": null}, "iters": 20, "warmup": 5, "purpose": "all_reduce nodes=1 gpus=2 nvlink=on algo=Ring", "repeat": 0, "budget_s": null}}' &

r1t3() {
  timeout --kill-after=30 61 srun --nodes=1 --nodelist=gpu03 --ntasks=2 --gres=gpu:8 --gpu-bind=none --overlap --whole --cpu-bind=none --export=ALL --propagate=NONE --kill-on-bad-exit=1 env -u NCCL_PROTO -u NCCL_P2P_DISABLE -u NCCL_DEBUG_FILE -u NCCL_TESTS_SPLIT -u NCCL_TESTS_SPLIT_MASK -u NCCL_TESTS_MIN_BW OMPI_MCA_coll_hcoll_enable=0 OMPI_MCA_coll_ucc_enable=0 OMPI_MCA_pml=ob1 'OMPI_MCA_btl=^openib,ofi,uct,usnic' 'OMPI_MCA_osc=^ucx' NCCL_IB_HCA==mlx5_0,mlx5_1 'NOTE=it'"'"'s $(date); `id` "x"' NCCL_ALGO=Ring NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV,NET CUDA_DEVICE_ORDER=PCI_BUS_ID /opt/nccl-tests/all_reduce_perf -b 1073741824 -e 1073741824 -f 2 -n 20 -w 5 -c 1 -g 1
}
record r1t3 '{"trial": {"id": "r1t3", "collective": "all_reduce", "hosts": ["gpu03"], "gpus": [0, 1], "sizes": {"min": 1073741824, "max": 1073741824, "factor": 2, "samples": 1}, "settings": {"gdr": null, "nvlink": true, "algo": "Ring", "proto": null, "channels": null, "adaptive_routing": null, "nics": [], "loopback": false, "env": [], "mnnvl": null}, "iters": 20, "warmup": 5, "purpose": "all_reduce nodes=1 gpus=2 nvlink=on algo=Ring", "repeat": 0, "budget_s": null}}' &

r1t4() {
  timeout --kill-after=30 61 srun --nodes=1 --nodelist=gpu04 --ntasks=2 --gres=gpu:8 --gpu-bind=none --overlap --whole --cpu-bind=none --export=ALL --propagate=NONE --kill-on-bad-exit=1 env -u NCCL_PROTO -u NCCL_P2P_DISABLE -u NCCL_DEBUG_FILE -u NCCL_TESTS_SPLIT -u NCCL_TESTS_SPLIT_MASK -u NCCL_TESTS_MIN_BW OMPI_MCA_coll_hcoll_enable=0 OMPI_MCA_coll_ucc_enable=0 OMPI_MCA_pml=ob1 'OMPI_MCA_btl=^openib,ofi,uct,usnic' 'OMPI_MCA_osc=^ucx' NCCL_IB_HCA==mlx5_0,mlx5_1 'NOTE=it'"'"'s $(date); `id` "x"' NCCL_ALGO=Ring NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV,NET CUDA_DEVICE_ORDER=PCI_BUS_ID /opt/nccl-tests/all_reduce_perf -b 1073741824 -e 1073741824 -f 2 -n 20 -w 5 -c 1 -g 1
}
record r1t4 '{"trial": {"id": "r1t4", "collective": "all_reduce", "hosts": ["gpu04"], "gpus": [0, 1], "sizes": {"min": 1073741824, "max": 1073741824, "factor": 2, "samples": 1}, "settings": {"gdr": null, "nvlink": true, "algo": "Ring", "proto": null, "channels": null, "adaptive_routing": null, "nics": [], "loopback": false, "env": [], "mnnvl": null}, "iters": 20, "warmup": 5, "purpose": "all_reduce nodes=1 gpus=2 nvlink=on algo=Ring", "repeat": 0, "budget_s": null}}' &
wait
