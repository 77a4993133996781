"""A `command` launcher. It starts ranks with Open MPI; for your scheduler, rewrite `command_for`.

In the inventory:  launcher: {kind: command, command: [python3, command_launcher.py]}
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def command_for(trial):
    """One rank for each listed GPU on each host, with the hosts in the order given."""
    gpus = trial["gpus"]
    env = trial["env"] | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus))}
    slots = ",".join(f"{host}:{len(gpus)}" for host in trial["hosts"])
    exports = [word for name, value in env.items() for word in ("-x", f"{name}={value}")]
    return ["mpirun", "--host", slots, "--map-by", "slot", "--bind-to", "none", *exports, *trial["argv"]]


def run(trial, timeout_s):
    # `timeout` asks mpirun to end its ranks, kills it if it will not, and exits 124 or 137.
    command = ["timeout", "--kill-after=5", str(timeout_s), *command_for(trial)]
    with Path(trial["log"]).open("wb") as log:
        code = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    return 124 if code in (137, -9) else code


request = json.load(sys.stdin)
trials = request["trials"]
with ThreadPoolExecutor(len(trials)) as pool:  # a round's trials run together
    codes = pool.map(lambda trial: run(trial, request["timeout_s"]), trials)
print(json.dumps({trial["id"]: code for trial, code in zip(trials, codes, strict=True)}))
