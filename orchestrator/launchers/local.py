"""All ranks on this machine, whatever the inventory calls its hosts."""

import shlex
from collections.abc import Sequence

from orchestrator.launchers.base import Launch, Replies
from orchestrator.launchers.supervised import SupervisedLauncher


class LocalLauncher(SupervisedLauncher):
    def shell(self, hosts: Sequence[str], script: str, timeout_s: float) -> Replies:
        output = self._output(f"exec 2>/dev/null </dev/null\n{self._after_setup(script)}", timeout_s)
        if output is None:
            return Replies(failures=dict.fromkeys(hosts, f"no answer in {timeout_s:g} s"))
        return Replies(dict.fromkeys(hosts, output))

    def _command(self, launch: Launch) -> tuple[list[str], str]:
        way = self._mpi.family.here
        several = launch.on_gpus and len(self.inventory.hosts) > 1
        return list(way.lines), self._mpirun(
            launch, way.options, _as_several_nodes(launch) if several else ""
        )


def _as_several_nodes(launch: Launch) -> str:
    """Shell that gives a rank its host's identity. NCCL then lets ranks of different hosts share a GPU."""
    per_host = len(launch.gpus)
    return (
        "rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}; "
        f"set -- {shlex.join(launch.hosts)}; shift $((rank / {per_host})); "
        f'export NCCL_HOSTID="$1" NCCL_TESTS_DEVICE=$((rank % {per_host})) '
        'NCCL_SOCKET_IFNAME="${NCCL_SOCKET_IFNAME:-lo}"; '
    )
