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
ROOT = Path(__file__).parents[2]
# Slurm's releases, by the Debian that has them. `make slurm` unpacks those that are not installed.
RELEASES = {"22.05": None, "24.11": "trixie", "26.05": "forky"}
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
    def __init__(self, folder, nodes, user=""):
        self.folder = folder
        self.nodes = [f"node{number:02}" for number in range(1, nodes + 1)]
        self._root_env = os.environ | {"LAB_DIR": str(folder)}
        self.env = self._root_env | {"LAB_USER": user}
        if user:
            self.env.pop("XDG_STATE_HOME", None)

    def control(self, *words):
        """`throttle NODE RATE`, `throttle-uplink LEAF RATE` or `heal`."""
        subprocess.run([LAB, *words], env=self._root_env, check=True, timeout=120)

    def start(self, *argv, **options):
        """A command on the login host, left running."""
        return subprocess.Popen([LAB, "exec", *map(str, argv)], env=self.env, text=True, **options)

    def run(self, *argv, timeout=180, root=False, **options):
        """A command on the login host."""
        command, env = [LAB, "exec", *map(str, argv)], self._root_env if root else self.env
        return subprocess.run(command, env=env, text=True, capture_output=True, timeout=timeout, **options)

    def admin(self, *argv):
        """A command that needs root, and must work."""
        done = self.run(*argv, root=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def busbw(self, *argv, **options):
        return self.run(BUSBW, *argv, **options)

    def on(self, node, *argv):
        """A command on a node, even one that is cut off."""
        enter = 'exec nsenter -t "$(cat /run/lab/$0)" -m -u -i -n "$@"'
        return self.run("sh", "-c", enter, node, *argv, root=True)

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
def running_lab(nodes, user="", **settings):
    """Settings are the script's own, such as LAB_IPV6="1"."""
    with tempfile.TemporaryDirectory(prefix="busbw-") as scratch:
        Path(scratch).chmod(0o711)
        lab = Lab(Path(scratch, "lab"), nodes, user)
        try:
            subprocess.run([LAB, "up", str(nodes)], env=lab.env | settings, check=True, timeout=120)
            yield lab
        finally:
            lab.control("down")


def running_site(nodes, release="24.11", **settings):
    """A lab as a production site is: used by an ordinary user, with cgroups where the kernel allows."""
    import pytest

    if suite := RELEASES[release]:
        if not (ROOT / ".slurm" / suite / "unpacked").exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs Slurm {release}: run `make slurm`")
        settings["LAB_SLURM"] = str(ROOT / ".slurm" / suite)
    shared = dict.fromkeys(str(Path(folder).resolve()) for folder in (sys.base_prefix, ROOT, sys.prefix))
    site = {"LAB_SHARE": ":".join(shared), "LAB_CGROUP": str(int(has_cgroups()))}
    return running_lab(nodes, "alice", **site | settings)


def has_cgroups():
    """Version 1, whose hierarchies each node can mount for itself."""
    return all(os.access(f"/sys/fs/cgroup/{name}/tasks", os.W_OK) for name in ("devices", "freezer"))
