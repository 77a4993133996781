"""The ssh command that reaches a host."""

import contextlib
import shlex
import subprocess
import tempfile
import threading

from orchestrator.errors import BusbwError, InputError, Stopped
from orchestrator.launchers.ssh.refusals import no_way_in, tries, was_dropped
from orchestrator.launchers.ssh.target import TOOL_TIMEOUT_S, Target, openssh

CONNECT_TIMEOUT_S = 20
MAX_JUMPS = 8
IDLE_S = 30  # after which our connection to a jump host ends by itself, should we be killed
# No questions, and nothing that the user's settings add to an interactive login.
_UNATTENDED = ("-xT", "-oBatchMode=yes", "-oLogLevel=INFO", "-oClearAllForwardings=yes")


def batch_options(timeout_s: int) -> list[str]:
    """They use the user's master connection, and never become one, because we may kill them."""
    limits = [f"-oConnectTimeout={timeout_s}", f"-oServerAliveInterval={timeout_s}"]
    return [*_UNATTENDED, *limits, "-oControlMaster=no"]


class Routes:
    """Safe for threads. All hosts behind a jump host share one login to it, which its sshd would ration."""

    def __init__(self) -> None:
        self._jumps: dict[str, list[str] | BusbwError] = {}  # by the value of ProxyJump
        self._cleanup = contextlib.ExitStack()
        self._lock = threading.RLock()

    def command(self, target: Target, timeout_s: int = CONNECT_TIMEOUT_S, depth: int = 0) -> list[str]:
        """It ends with the host, so options may follow its first word."""
        options = batch_options(timeout_s)
        if target["remotecommand"]:
            options.append("-oRemoteCommand=none")
        if target["stricthostkeychecking"] == "false":  # which would let a changed key pass too
            options.append("-oStrictHostKeyChecking=accept-new")
        if target["proxyjump"] and not _has_master(target):
            ssh, *rest = (word.replace("%", "%%") for word in self._to_jump_host(target, depth))
            options.append(f"-oProxyCommand={shlex.join([ssh, '-W', '[%h]:%p', *rest])}")
        return ["ssh", *options, *target.options, "--", target.name]

    def require_jump_hosts(self) -> None:
        """Raises if one has gone, since the hosts behind it then only seem to have."""
        with self._lock:  # a login may still be under way
            for command in self._jumps.values():
                if isinstance(command, BusbwError):
                    raise command
                _log_in(command)

    def close(self) -> None:
        self._cleanup.close()

    def _to_jump_host(self, target: Target, depth: int) -> list[str]:
        if depth == MAX_JUMPS:
            raise InputError(f"ProxyJump in ~/.ssh/config leads {target.name} through itself")
        key = target["proxyjump"]
        with self._lock:
            if key not in self._jumps:
                try:
                    self._jumps[key] = self._share(target, depth)
                except BusbwError as error:  # or each thread that waited would spend a time-out of its own
                    self._jumps[key] = error
        if isinstance(command := self._jumps[key], BusbwError):
            raise command
        return command

    def _share(self, target: Target, depth: int) -> list[str]:
        jump = target.jump_host()
        assert jump
        ssh, *rest = self.command(jump, depth=depth + 1)
        if _has_master(jump):
            return [ssh, "-a", *rest]
        short = tempfile.TemporaryDirectory(prefix="busbw-", dir="/tmp")  # as a socket's path must be
        rest = ["-a", f"-oControlPath={self._cleanup.enter_context(short)}/jump", *rest]
        self._cleanup.callback(openssh, ssh, "-Oexit", *rest)
        _log_in([ssh, "-oControlMaster=auto", f"-oControlPersist={IDLE_S}", *rest])
        return [ssh, *rest]


def _has_master(target: Target) -> bool:
    check = ["ssh", "-Ocheck", *target.options, "--", target.name]
    return bool(target["controlpath"]) and not openssh(*check).returncode


def _log_in(command: list[str]) -> None:
    for _ in tries():
        with tempfile.TemporaryFile() as output:  # a master that stays behind would hold a pipe open
            try:
                done = subprocess.run(
                    [*command, "true"], stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                    timeout=TOOL_TIMEOUT_S, start_new_session=True,
                )  # fmt: skip
            except subprocess.TimeoutExpired:
                raise Stopped(f"no answer from the jump host {command[-1]} in {TOOL_TIMEOUT_S} s") from None
            output.seek(0)
            said = output.read().decode(errors="replace")
        if done.returncode != 255 or "session request failed" in said:  # it need not allow commands
            return
        if not was_dropped(said):
            break
    raise no_way_in(said, command[-1])
