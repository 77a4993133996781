"""Any scheduler, through a program of the site's that runs one round."""

import json
import shlex
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Command
from orchestrator.errors import Stopped
from orchestrator.launchers.base import POLL_S, Launch, Launcher, bash_script
from orchestrator.launchers.child import Child
from orchestrator.model import Step

QUEUE_ALLOWANCE = 2  # the program's own deadline starts when it does; ours is only a backstop
GRACE_S = 10.0


class CommandLauncher(Launcher):
    def __init__(self, inventory: Inventory) -> None:
        super().__init__(inventory)
        assert isinstance(inventory.launcher, Command)
        self._command = inventory.launcher.command

    def run(self, launches: Sequence[Launch], timeout_s: float) -> dict[str, Step]:
        trials = [_describe(launch, str(launch.log)) for launch in launches]
        messages = launches[0].log.with_name("launcher.txt")
        began = time.monotonic()
        reply = self._call({"timeout_s": timeout_s, "trials": trials}, messages, timeout_s)
        codes = self._exit_codes(reply, launches)
        return {name: Step(code, time.monotonic() - began) for name, code in codes.items()}

    def script(self, launch: Launch, timeout_s: float) -> str:
        # The log's name is made at run time, so that a repeat never overwrites the evidence.
        request = json.dumps({"timeout_s": timeout_s, "trials": [_describe(launch, "")]})
        head = request.removesuffix('"}]}')
        return bash_script(
            f"log=$(mktemp {shlex.quote(str(launch.log.with_suffix('.again.XXXXXX')))})",
            f"""printf '%s%s"}}]}}' {shlex.quote(head)} "$log" | {shlex.join(self._command)} >&2""",
            'cat "$log" && rm "$log"',
        )

    def _call(self, request: dict[str, Any], messages: Path, timeout_s: float) -> str:
        with tempfile.TemporaryFile() as question, tempfile.TemporaryFile() as answer:
            question.write(json.dumps(request).encode())
            question.seek(0)
            program = Child(self._command, messages, stdin=question, stdout=answer)
            limit = QUEUE_ALLOWANCE * timeout_s + GRACE_S
            deadline = time.monotonic() + limit
            try:
                while (code := program.poll()) is None:
                    self.checkpoint()
                    if time.monotonic() > deadline:
                        raise Stopped(
                            f"the launcher's program {self._command[0]} gave no answer in {limit:.0f} s"
                        )
                    time.sleep(POLL_S)
            except BaseException:
                program.terminate()
                program.reap(time.monotonic() + GRACE_S)
                raise
            answer.seek(0)
            reply = answer.read().decode(errors="replace")
        if code:
            said = messages.read_text(errors="replace").strip()[-500:]
            raise Stopped(f"the launcher's program {self._command[0]} ended with exit code {code}: {said}")
        return reply

    def _exit_codes(self, reply: str, launches: Sequence[Launch]) -> dict[str, int]:
        try:
            codes = json.loads(reply)
            return {launch.id: int(codes[launch.id]) for launch in launches}
        except (ValueError, TypeError, KeyError):
            raise Stopped(
                f"the launcher's program {self._command[0]} printed {reply.strip()[:200]!r}. It must print "
                f'nothing but an exit code for each trial, as {{"{launches[0].id}": 0}}'
            ) from None


def _describe(launch: Launch, log: str) -> dict[str, Any]:
    hosts, gpus = launch.hosts, launch.gpus
    return {
        "id": launch.id,
        "hosts": hosts,
        "gpus": gpus,
        "argv": launch.argv,
        "env": dict(launch.env),
        "log": log,
    }
