"""What the mpirun launcher adds to bare ssh and mpirun, on the test cluster. Needs root."""

import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.cluster.harness import running_lab, why_unavailable

NODES = 32
PAIRS = 8
REPEATS = 3
HOSTS = [f"node{number:02}" for number in range(1, NODES + 1)]
LAUNCHER = """
from orchestrator.config.inventory import Inventory
from orchestrator.launchers import launcher_for
section = {{"kind": "mpirun", "head": {head!r}}}
launcher = launcher_for(Inventory.model_validate({{"launcher": section, "nodes": [{{"hosts": {hosts}, "gpus": 1}}]}}))
"""
SHELL = "assert len(launcher.shell(launcher.inventory.hosts, 'hostname', 60).output) == {nodes}"


def seconds(work):
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def together(commands):
    running = [
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) for command in commands
    ]
    assert not any(process.wait() for process in running)


def on(head, commands):
    """The same commands, started from the head by one ssh."""
    script = "".join(f"{shlex.join(command)} & " for command in commands) + "wait"
    return [["ssh", head, script]] if head else commands


def script_on_every_node(head):
    """A whole process, so that importing paramiko counts."""
    program = LAUNCHER.format(head=head, hosts=HOSTS) + SHELL.format(nodes=NODES)
    bare = on(head, [["ssh", host, "hostname"] for host in HOSTS])
    return seconds(lambda: together([[sys.executable, "-c", program]])), seconds(lambda: together(bare))


def round_of_pairs(head, folder):
    from orchestrator.config.inventory import Inventory
    from orchestrator.launchers import launcher_for
    from orchestrator.launchers.base import Launch

    section, nodes = {"kind": "mpirun", "head": head}, [{"hosts": HOSTS, "gpus": 1}]
    launcher = launcher_for(Inventory.model_validate({"launcher": section, "nodes": nodes}))
    launcher.prepare()
    pairs = [tuple(HOSTS[2 * n + 2 : 2 * n + 4]) for n in range(PAIRS)]
    launches = [Launch(pair[0], pair, (0,), ("true",), {}, folder / pair[0]) for pair in pairs]
    bare = on(
        head, [["env", f"TMPDIR={folder}/{a}.tmp", "mpirun", "-H", f"{a},{b}", "true"] for a, b in pairs]
    )

    def ours():
        assert not any(step.exit_code for step in launcher.run(launches, 60).values())

    return seconds(ours), seconds(lambda: together(bare))


def measure():
    print("| Work | From | busbw, s | Bare, s | Ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for head, place in [(None, "the head node"), ("node01", "a laptop")]:
            rows = {
                f"a script on {NODES} nodes, against parallel ssh": script_on_every_node(head),
                f"{PAIRS} launches on pairs, against mpirun": round_of_pairs(head, Path(folder)),
            }
            for work, (ours, bare) in rows.items():
                print(f"| {work} | {place} | {ours:.2f} | {bare:.2f} | {ours / bare:.2f} |", flush=True)


if __name__ == "__main__":
    if "--inside" in sys.argv:
        measure()
    elif reason := why_unavailable():
        sys.exit(reason)
    else:
        with running_lab(NODES) as lab:
            sys.exit(lab.start(sys.executable, __file__, "--inside").wait())
