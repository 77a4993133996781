#!/usr/bin/env bash
# At the top of a training job: check the job's nodes, and print the good ones as a hostlist.
# usage: good=$(before_training.sh INVENTORY FOLDER) && srun --nodelist="$good" train.sh
set -uo pipefail
inventory=${1:?the inventory} folder=${2:?a new folder}

busbw hunt "$inventory" --quick --nodes "${SLURM_JOB_NODELIST:?run this inside a job}" --out "$folder" >&2
(($? != 2)) || exit 2

python3 - "$folder/verdict.json" <<'PYTHON'
import json, sys

with open(sys.argv[1]) as file:
    verdict = json.load(file)
if any("host" not in finding for finding in verdict["findings"]):
    sys.exit("a fault that leaving out nodes will not cure")
print(verdict["nodes"]["good"] or sys.exit("no node was proved good"))
PYTHON
