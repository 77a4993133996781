"""Calls a launcher inside the lab. The tests use `Driver`; it runs this module there."""

import json
import os
import re
import subprocess
import sys
import time
import zlib
from dataclasses import asdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
WHEELS = {"mpich": ".venv-mpich", "openmpi5": ".venv-openmpi5"}


def python_with(mpi):
    """A Python whose mpi4py loads that MPI. Each wheel has its own prefix, or it would hide the system's."""
    import pytest

    if mpi not in WHEELS:
        return sys.executable
    python = ROOT / WHEELS[mpi] / "bin" / "python"
    if not python.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {WHEELS[mpi]} (see .ci/run)")
    return str(python)


def rank_hosts(log):
    return re.findall(r"^#  Rank .* on (\S+) device", log, re.MULTILINE)


def settings_seen(log, name):
    return re.findall(rf"INFO {name} set by environment to (.*)", log)


class Driver:
    def __init__(self, lab, folder, launcher, prefix=(), **options):
        """`prefix` goes before the command, as salloc does. `options` are those of `main`."""
        self.lab, self.folder, self.prefix = lab, folder, prefix
        nodes = [{"hosts": lab.nodes, "gpus": 4}]
        self.request = {"inventory": {"launcher": launcher, "nodes": nodes}, **options}

    def launch(self, name, hosts, *argv, gpus=(0,), **more):
        log = str(self.folder / f"{name}.log")
        return {
            "id": name,
            "hosts": hosts,
            "gpus": gpus,
            "argv": list(map(str, argv)),
            "env": {},
            "log": log,
        } | more

    def sleeper(self, name, hosts, before=""):
        """Ranks that hang, each as `sleep SECONDS`, with a number that `sleepers` finds them by."""
        script = f'{before}mktemp "$0/up.XXXXXX" >/dev/null; exec sleep {self.seconds}'
        return self.launch(name, hosts, "sh", "-c", script, self.folder)

    @property
    def seconds(self):
        return 10_000 + zlib.crc32(bytes(self.folder)) % 10**8

    def sleepers(self):
        return self.lab.pids(f"^sleep {self.seconds}$")

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def start(self, action, **request):
        command = [
            *self.prefix,
            sys.executable,
            __file__,
            json.dumps(self.request | request | {"action": action}),
        ]
        return self.lab.start(*command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL)

    def pid(self):
        """The running call's process, by its id inside the lab."""
        return self.lab.pids(f"^{sys.executable} {__file__} .*{self.folder}")[0]

    def call(self, action, **request):
        return self.answer(self.start(action, **request))

    def run(self, *launches, timeout_s=60, **request):
        return self.call("run", launches=launches, timeout_s=timeout_s, **request)

    def shell(self, hosts, script="hostname", timeout_s=30):
        return self.call("shell", hosts=hosts, script=script, timeout_s=timeout_s)

    @staticmethod
    def answer(process):
        return json.loads(process.communicate(timeout=120)[0])


def converse(launcher, launch, lines):
    """Sends each line only when the answer to the last is in the log."""
    process = launcher.start(launch, interactive=True)
    try:
        for count, line in enumerate(lines, 1):
            process.send(line.encode() + b"\n")
            deadline = time.monotonic() + 30
            while launch.log.read_text().count("heard") < count:
                assert process.poll() is None and time.monotonic() < deadline, launch.log.read_text()
                time.sleep(0.01)
        return {"running": process.poll() is None}
    finally:
        launcher.stop([process])


def act(launcher, request):
    from orchestrator.launchers.base import Launch
    from orchestrator.launchers.roll_call import unanswering

    launches = [
        Launch(
            **{key: tuple(value) if isinstance(value, list) else value for key, value in launch.items()}
            | {"log": Path(launch["log"])}
        )
        for launch in request.get("launches", ())
    ]
    if ranks := request.get(
        "clock_waits_for"
    ):  # so that a busy machine cannot time out ranks not yet started
        started = launches[0].log.parent
        launcher.checkpoint = lambda: _hold(launches[0].log, lambda: len(list(started.glob("up.*"))) < ranks)
    match request["action"]:
        case "run":
            return {name: asdict(step) for name, step in launcher.run(launches, request["timeout_s"]).items()}
        case "run and ask":
            launcher.run(launches, request["timeout_s"])
            return launcher.require_service()
        case "roll call":
            return unanswering(launcher, request["hosts"], ())
        case "script":
            return launcher.script(launches[0], 60)
        case "converse":
            return converse(launcher, launches[0], [word * times for word, times in request["lines"]])
        case "shell":
            began = time.monotonic()
            replies = launcher.shell(request["hosts"], request["script"], request["timeout_s"])
            return asdict(replies) | {"seconds": time.monotonic() - began}


def _hold(log, early):
    deadline = time.monotonic() + 30
    while log.exists() and early() and time.monotonic() < deadline:
        time.sleep(0.02)


def main(request):
    from orchestrator.config.inventory import Inventory
    from orchestrator.errors import BusbwError
    from orchestrator.launchers import launcher_for

    os.environ.update(request.get("environ", {}))
    if folder := request.get("cwd"):
        Path(folder).mkdir(exist_ok=True)
        os.chdir(folder)
    if silence_s := request.get("silence_s"):
        from orchestrator.launchers.ssh import head

        head.SILENCE_S = silence_s
    launcher = launcher_for(Inventory.model_validate(request["inventory"]))
    try:
        return act(launcher, request)
    except (BusbwError, KeyboardInterrupt) as error:
        return {"raised": type(error).__name__, "message": str(error)}
    finally:
        launcher.close()


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))))
