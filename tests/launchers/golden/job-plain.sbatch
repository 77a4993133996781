#!/bin/bash
#SBATCH --job-name=busbw-test
#SBATCH --nodes=8
#SBATCH --nodelist='gpu[01-08]'
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --gres=gpu:8
#SBATCH --time=20
#SBATCH --no-requeue
#SBATCH --output='/runs/my run/job/%j.out'
#SBATCH --error='/runs/my run/job/%j.err'
#SBATCH --no-kill
#SBATCH --propagate=NONE
#SBATCH --deadline=now+1460minutes

# One allocation for the whole run: the loop below starts each trial as an srun step.
# It replaces this shell, so that Slurm's signals reach it.
exec python -m work
