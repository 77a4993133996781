"""What NVLink is worth on one node. usage: nvlink_on_one_box.py INVENTORY HOST FOLDER"""

import subprocess
import sys
from pathlib import Path

from orchestrator import api

inventory, host, folder = sys.argv[1:]
suite = Path(__file__).with_name("nvlink.yaml")
command = ["busbw", "run", inventory, "--nodes", host, "--suite", str(suite), "--out", folder]
if subprocess.run(command, stdout=sys.stderr, check=False).returncode == 2:
    sys.exit(2)

report = api.load(folder)
table = report.tables.contrasts.set_index("gpus")[["busbw", "other_busbw"]]
table.columns = ["NVLink GB/s", "host memory GB/s"]
table["times faster"] = table["NVLink GB/s"] / table["host memory GB/s"]
print(*report.caveats, table.round(1).to_string(), sep="\n")
