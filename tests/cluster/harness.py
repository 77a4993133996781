"""Drives `lab`, a real Slurm, SSH and MPI cluster on this machine. Benchmarks use it too."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

LAB = Path(__file__).with_name("lab")
BUSBW = str(Path(sys.executable).with_name("busbw"))
PROGRAMS = ("slurmctld", "slurmd", "srun", "munged", "mpirun.openmpi", "sshd", "ip", "nft")
CUT_OFF = (
    "add table inet cut; add chain inet cut i { type filter hook input priority 0; policy drop; }; "
    "add chain inet cut o { type filter hook output priority 0; policy drop; }"
)


def why_unavailable():
    if os.geteuid():
        return "the test cluster needs root"
    path = os.environ["PATH"] + ":/usr/sbin"
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=path)]:
        return f"the test cluster needs {', '.join(missing)} (see .ci/run)"
    if subprocess.run(["unshare", "--net", "--mount", "--pid", "--fork", "true"]).returncode:
        return "the test cluster needs namespaces"
    return None


class Lab:
    def __init__(self, folder, nodes):
        self.folder = folder
        self.nodes = [f"node{number:02}" for number in range(1, nodes + 1)]
        self.env = os.environ | {"LAB_DIR": str(folder)}

    def control(self, *words):
        """`throttle NODE RATE`, `throttle-uplink LEAF RATE` or `heal`."""
        subprocess.run([LAB, *words], env=self.env, check=True, timeout=120)

    def start(self, *argv, **options):
        """A command on the login host, left running."""
        return subprocess.Popen([LAB, "exec", *map(str, argv)], env=self.env, text=True, **options)

    def run(self, *argv, timeout=180, **options):
        """A command on the login host."""
        command = [LAB, "exec", *map(str, argv)]
        return subprocess.run(
            command, env=self.env, text=True, capture_output=True, timeout=timeout, **options
        )

    def busbw(self, *argv, **options):
        return self.run(BUSBW, *argv, **options)

    def on(self, node, *argv):
        """A command on a node, even one that is cut off."""
        return self.run("sh", "-c", 'exec nsenter -t "$(cat /run/lab/$0)" -m -u -i -n "$@"', node, *argv)

    def cut_off(self, node):
        self.on(node, "/usr/sbin/nft", CUT_OFF).check_returncode()

    def jobs(self):
        return self.run("squeue", "--noheader", "--format=%i %T").stdout.splitlines()

    def pids(self, pattern):
        """The lab's own processes, by their ids inside it, whose command line matches."""
        return self.run("pgrep", "-f", pattern).stdout.split()


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s"
        time.sleep(0.1)
    return value


@contextmanager
def running_lab(nodes, **settings):
    """Settings are the script's own, such as LAB_IPV6="1"."""
    with tempfile.TemporaryDirectory(prefix="busbw-") as scratch:
        lab = Lab(Path(scratch, "lab"), nodes)
        try:
            subprocess.run([LAB, "up", str(nodes)], env=lab.env | settings, check=True, timeout=120)
            yield lab
        finally:
            lab.control("down")
