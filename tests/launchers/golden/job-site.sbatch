#!/bin/bash
#SBATCH --job-name=busbw-test
#SBATCH --partition=gpu
#SBATCH --account='r&d team'
#SBATCH --qos=high
#SBATCH --reservation=maint
#SBATCH --nodes=8
#SBATCH --nodelist='gpu[01-08]'
#SBATCH --exclusive
#SBATCH --gres=gpu:8
#SBATCH --time=1:30:00
#SBATCH --no-requeue
#SBATCH --output='/runs/my run/job/%j.out'
#SBATCH --error='/runs/my run/job/%j.err'
#SBATCH --no-kill
#SBATCH --propagate=NONE
#SBATCH --deadline=now+1530minutes
#SBATCH --constraint=h100
#SBATCH --mem=900G
module load nccl

# One allocation for the whole run: the loop below starts each trial as an srun step.
# It replaces this shell, so that Slurm's signals reach it.
exec python -m work
