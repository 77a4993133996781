"""The planted faults, looked up by place."""

import random
from collections.abc import Iterable

from orchestrator.config.faults import Fault
from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Simulate
from orchestrator.simulator.job import UNNAMED_NIC, Job


class Faults:
    """Those that are present in a given round."""

    def __init__(self, inventory: Inventory, setup: Simulate, round_number: int) -> None:
        self._kinds = inventory.kinds_by_host
        self._by_place: dict[tuple[str, str | None], list[Fault]] = {}
        for index, fault in enumerate(setup.faults):
            due = fault.from_round <= round_number <= (fault.until_round or round_number)
            if due and random.Random(f"{setup.seed} fault {index} {round_number}").random() < fault.presence:
                place = fault.host or fault.leaf or fault.switch or fault.domain
                self._by_place.setdefault((fault.cause, place), []).append(fault)
        self._causes = {cause for cause, _ in self._by_place}

    def at(self, cause: str, place: str | None = None) -> list[Fault]:
        """At a host, a switch or an NVLink domain, or everywhere."""
        if cause not in self._causes:
            return []
        return self._by_place.get((cause, place)) or self._by_place.get((cause, None), [])

    def everywhere(self, cause: str) -> list[Fault]:
        return [fault for (own, _), faults in self._by_place.items() if own == cause for fault in faults]

    def on_nic(self, cause: str, host: str, nic: str, way: str | None = None) -> Fault | None:
        for fault in self.at(cause, host):
            own = fault.nic if fault.gpu is None else self._kinds[host].nic_of(fault.gpu)
            if (own or UNNAMED_NIC) == nic and fault.way in (None, way):
                return fault
        return None

    def without_gdr(self, host: str, nic: str) -> Fault | None:
        faults = self.everywhere("gdr-unavailable") if "gdr-unavailable" in self._causes else ()
        return next((each for each in faults if each.host in (None, host) and each.nic in (None, nic)), None)

    def in_job(self, cause: str, job: Job) -> list[tuple[str, Fault]]:
        """On the job's hosts and, for a fault of one GPU, on its GPUs."""
        hosts = job.hosts if cause in self._causes else ()
        return [
            (host, fault)
            for host in hosts
            for fault in self.at(cause, host)
            if fault.gpu is None or fault.gpu in job.gpus
        ]


def share(faults: Iterable[Fault | None]) -> float:
    return min((fault.share for fault in faults if fault), default=1.0)
