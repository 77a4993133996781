"""A trial with its log, and the proof that it ran as planned. Exit code 0 proves nothing."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.config.fabric import Fabric
from orchestrator.config.hostlist import fold
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.logs import Diagnosis, Log, LogRun, Row, Transport, read_log
from orchestrator.logs.transports import only_nvlink, without_sharp
from orchestrator.model import SHARP_ALGORITHMS, Round, Step, Trial
from orchestrator.store import Run

FlawKind = Literal[
    "unreachable", "wrong-data", "timeout", "crashed", "wrong-ranks", "no-rows", "wrong-transport"
]


@dataclass(frozen=True, slots=True)
class Flaw:
    kind: FlawKind
    text: str
    hosts: tuple[str, ...] = ()  # the hosts that show it, by inventory name, where the log tells
    cause: str | None = None  # for a wrong transport that is a fault of those hosts, not of the launch
    nics: tuple[str, ...] = ()


_NO_FABRIC = Fabric()
_OF_NICS = ("socket-fallback", "gdr-unavailable", "node-mismatch")
NO_SHARP = "the log shows no SHARP in use"
WRONG_DATA = Flaw("wrong-data", "the data check found wrong values")


@dataclass(frozen=True, slots=True)
class Result:
    trial: Trial
    step: Step
    log: Log
    names: Mapping[str, str]  # a host's own name, as its log gives it -> the inventory's
    flaw: Flaw | None = None
    unverified: str | None = None  # what the log cannot tell
    # A round's trials load each other only within a wave. There are several where a site lets few run at once.
    wave: int = 0
    overlapped: bool = True  # with every other trial of its round; also where no times were recorded

    @property
    def rows(self) -> Sequence[Row]:
        """The measurements. A flawed trial has none, whatever it printed."""
        return () if self.flaw else self.log.runs[0].rows

    @property
    def status(self) -> Literal["ok", "unverified", "failed"]:
        return "failed" if self.flaw else "unverified" if self.unverified else "ok"

    @property
    def causes(self) -> list[Diagnosis]:
        """Root cause first, with hosts by their inventory names."""
        return [
            replace(
                cause, host=cause.host and self.name(cause.host), hosts=tuple(map(self.name, cause.hosts))
            )
            for cause in self.log.causes
        ]

    def name(self, host: str) -> str:
        """The inventory's name for a host that the log names."""
        return look_up(host, self.names)


def known_names(hosts: Sequence[str]) -> dict[str, str]:
    """Each host under its own name and under its short one."""
    return {host.partition(".")[0]: host for host in hosts} | {host: host for host in hosts}


def look_up(host: str, names: Mapping[str, str]) -> str:
    return names.get(host) or names.get(host.partition(".")[0], host)


def read_results(run: Run) -> list[Result]:
    """Every trial of every finished round, in order."""
    return [result for round_, steps in run.finished_rounds() for result in read_round(run, round_, steps)]


def read_round(run: Run, round_: Round, steps: Mapping[str, Step]) -> list[Result]:
    inventory = run.setup.inventory
    results = []
    for trial in round_.trials:
        log = read_log(run.log_file(trial.id))
        if _strayed_onto_nvlink(trial, log) and not run.records_mnnvl(round_.number):
            trial = _as_nvlink_trial(trial, log)
        results.append(prove(trial, steps[trial.id], log, inventory))
    waves = _waves(steps)
    if not any(waves.values()):
        return results
    return [replace(each, wave=waves.get(each.trial.id, 0), overlapped=False) for each in results]


def _strayed_onto_nvlink(trial: Trial, log: Log) -> bool:
    may_not = len(trial.hosts) > 1 and not trial.settings.mnnvl
    return may_not and any(each.mnnvl for each in log.transports.values())


def _as_nvlink_trial(trial: Trial, log: Log) -> Trial:
    """Before trials had the setting `mnnvl`, the site's variables decided. The log tells what was measured."""
    gdr = None if only_nvlink(log.transports.values()) else trial.settings.gdr
    return replace(trial, settings=replace(trial.settings, mnnvl=True, gdr=gdr))


def _waves(steps: Mapping[str, Step]) -> dict[str, int]:
    """A trial joins a wave if it starts before any of the wave's is half done. One that failed bars none."""
    timed = sorted(
        (step.started, step.ended, trial) for trial, step in steps.items() if step.started and step.ended
    )
    waves, wave, closes = {}, 0, math.inf
    for started, ended, trial in timed:
        if started > closes:
            wave, closes = wave + 1, math.inf
        waves[trial] = wave
        if not steps[trial].exit_code:
            closes = min(closes, (started + ended) / 2)
    return waves


def prove(trial: Trial, step: Step, log: Log, inventory: Inventory | None = None) -> Result:
    """Holds a log against its trial. A standalone script's log comes without an inventory."""
    one_machine = inventory is not None and inventory.launcher.kind == "local"
    if log.causes and inventory and inventory.sockets_on_purpose:  # NCCL does not log that NCCL_NET is set
        log = replace(log, causes=[each for each in log.causes if each.cause != "socket-fallback"])
    on_nvlink = _within_a_domain(trial, inventory)
    if log.causes and on_nvlink:  # it needs no NIC
        log = replace(log, causes=[each for each in log.causes if each.fatal or each.cause not in _OF_NICS])
    names = _inventory_names(trial, log, one_machine)
    result = Result(trial, step, log, names)
    flaw = _bad_ending(result) or _wrong_ranks(trial, log.runs, one_machine, inventory) or _missing_rows(log)
    if flaw or log.labels.get("engine") == "probe-host":
        return replace(result, flaw=flaw, unverified=None if flaw else log.labels.get("unverified"))
    transports = {result.name(host): transport for host, transport in log.transports.items()}
    if _strayed_onto_nvlink(trial, log):
        flaw = _departure("it used NVLink between nodes, and so did not measure the NICs")
    else:
        flaw = _nvlink_unused(trial, transports, inventory) or _wrong_transport(trial, transports, inventory)
        flaw = flaw or _sharp_unused(trial, transports)
    unverified = None if flaw else _unproven(trial, log.runs[0], transports, on_nvlink)
    return replace(result, flaw=flaw, unverified=unverified)


def _within_a_domain(trial: Trial, inventory: Inventory | None) -> bool:
    return len(trial.hosts) > 1 and (inventory.fabric if inventory else _NO_FABRIC).stays_on_nvlink(trial)


def _nvlink_unused(
    trial: Trial, transports: Mapping[str, Transport], inventory: Inventory | None
) -> Flaw | None:
    """One node that is not ready sends all to the NICs, so showing NET does not make a host the culprit."""
    if not (trial.settings.mnnvl and any(each.networks for each in transports.values())):
        return None
    if not _within_a_domain(trial, inventory):
        domains = [inventory.fabric.domain_of.get(host) for host in trial.hosts] if inventory else []
        known = list(filter(None, domains))
        if len(set(known)) == len(known) or any(each.mnnvl for each in transports.values()):
            return None
    unready = tuple(host for host, each in transports.items() if each.fabric_unready)
    text = "NCCL took the NICs, not NVLink, between nodes of one domain"
    text += f": the GPUs of {fold(unready)} have not joined it" if unready else ""
    return Flaw("wrong-transport", text, unready, "nvlink-unused")


def _sharp_unused(trial: Trial, transports: Mapping[str, Transport]) -> Flaw | None:
    """Before 2.24, NCCL runs a ring in place of an algorithm that it cannot have."""
    if trial.settings.algo in SHARP_ALGORITHMS and without_sharp(transports.values()):
        return _departure(f"{NO_SHARP}, so it did not run {trial.settings.algo}")
    return None


def _inventory_names(trial: Trial, log: Log, one_machine: bool) -> dict[str, str]:
    ranks = log.runs[0].ranks if len(log.runs) == 1 and not (one_machine and len(trial.hosts) > 1) else ()
    by_place = {
        rank.host: trial.hosts[rank.rank // len(trial.gpus)]
        for rank in ranks
        if rank.host and rank.rank < trial.ranks
    }
    return by_place | known_names(trial.hosts)


def _bad_ending(result: Result) -> Flaw | None:
    step, log = result.step, result.log
    if step.unreachable:
        return Flaw("unreachable", f"{fold(step.unreachable)} did not respond", step.unreachable)
    if any(run.wrong_data for run in log.runs):
        return WRONG_DATA
    if step.timed_out:
        return Flaw("timeout", "it was still running at its time limit")
    if step.exit_code:
        error = log.first_error or next((cause.line for cause in log.causes if cause.fatal), None)
        return Flaw("crashed", f"exit code {step.exit_code}" + (f": {error}" if error else ""))
    return None


def _wrong_ranks(
    trial: Trial, runs: Sequence[LogRun], one_machine: bool, inventory: Inventory | None
) -> Flaw | None:
    if not runs or not runs[0].ranks:
        return None
    ranks = runs[0].ranks
    if len(runs) > 1 or len(ranks) == 1 < trial.ranks:
        return Flaw(
            "wrong-ranks",
            f"the {trial.ranks} ranks each ran alone. nccl-tests must be built with MPI=1, "
            "and started by a launcher that matches its MPI",
        )
    hosts = runs[0].hosts
    if len(ranks) != trial.ranks or len(hosts) != (1 if one_machine else len(trial.hosts)):
        planned = f"{trial.ranks} on {len(trial.hosts)}"
        return Flaw("wrong-ranks", f"{len(ranks)} ranks ran on {len(hosts)} hosts, not {planned}")
    if len({rank.group for rank in ranks}) > 1:
        return Flaw("wrong-ranks", "the ranks were split into groups (NCCL_TESTS_SPLIT)")
    if one_machine:
        return None
    if inventory and (
        others := [host for host in set(hosts) - set(trial.hosts) if host in inventory.kinds_by_host]
    ):
        return Flaw("wrong-ranks", f"ranks ran on {fold(others)}, which the trial does not name")
    if not _in_order(trial, runs[0]):
        return Flaw("wrong-ranks", "the ranks were not placed on the hosts in the order given")
    return None


def _in_order(trial: Trial, run: LogRun) -> bool:
    """A host's own name may differ from the inventory's, but may not be that of another in the trial."""
    place = {host.partition(".")[0]: index for index, host in enumerate(trial.hosts)}
    hosts = run.hosts
    return all(place.get(host, index) == index for index, host in enumerate(hosts)) and all(
        rank.rank < trial.ranks and rank.host == hosts[rank.rank // len(trial.gpus)] for rank in run.ranks
    )


def _missing_rows(log: Log) -> Flaw | None:
    if not log.runs or not log.runs[0].rows:
        return Flaw("no-rows", "it printed no results" + (f": {log.first_error}" if log.first_error else ""))
    if not log.runs[0].complete:
        return Flaw("no-rows", "its output ends before the footer")
    if log.unread:
        return Flaw("no-rows", f"line {log.unread[0].line_number} of its log cannot be read")
    return None


def _wrong_transport(
    trial: Trial, transports: Mapping[str, Transport], inventory: Inventory | None
) -> Flaw | None:
    """The first departure from the trial's label, with every host that shows it."""
    shown: dict[Flaw, list[str]] = {}
    for host, transport in transports.items():
        for departure in _departures(trial, transport, inventory):
            shown.setdefault(departure, []).append(host)
    flaws = (
        replace(flaw, text=f"{fold(hosts)} {flaw.text}", hosts=tuple(hosts)) for flaw, hosts in shown.items()
    )
    return next(flaws, None)


def _departure(text: str, cause: str | None = None, nics: tuple[str, ...] = ()) -> Flaw:
    return Flaw("wrong-transport", text, cause=cause, nics=nics)


def _departures(trial: Trial, transport: Transport, inventory: Inventory | None) -> Iterator[Flaw]:
    settings = trial.settings
    kind = inventory.kinds_by_host[trial.hosts[0]] if inventory else None
    rdma = settings.gdr is not None or (inventory and kind and kind.nics and not inventory.sockets_on_purpose)
    if "Socket" in transport.networks and rdma:
        yield _departure("used TCP sockets, not RDMA", "socket-fallback")
    elif settings.gdr and transport.gdr is False:
        why = ": NCCL found the NIC too far from the GPU" if transport.gdr_too_far else ""
        yield _departure(f"did not use GDR, though it was on{why}", "gdr-unavailable")
    elif settings.gdr is False and transport.gdr:
        yield _departure("used GDR, though it was off")
    if _over_network(trial):
        if not (_within_a_domain(trial, inventory) or transport.libfabric or (kind and kind.striped)):
            yield from _wrong_nics(trial, transport, inventory, kind)
    elif transport.networks and settings.nvlink is not None:
        yield _departure("used its NICs between its own GPUs")
    if transport.p2p and (settings.nvlink is False or settings.loopback):
        yield _departure("used GPU-to-GPU transfers, though they were off")
    if transport.shm and settings.nvlink and kind and kind.gpu and kind.gpu.nvswitch:
        yield _departure("used host memory, not NVLink", "nvlink-unused")
    for name, wanted in (("NCCL_ALGO", settings.algo), ("NCCL_PROTO", settings.proto)):
        if wanted and transport.settings.get(name, wanted).lower() != wanted.lower():
            yield _departure(f"ran with {name}={transport.settings[name]}, not {wanted}")


def _wrong_nics(
    trial: Trial, transport: Transport, inventory: Inventory | None, kind: Kind | None
) -> Iterator[Flaw]:
    """NCCL leaves out a NIC that is down, and carries on."""
    site_chooses = inventory is None or "NCCL_IB_HCA" in inventory.env
    named = trial.settings.nics or (kind.nics if kind and not site_chooses else ())
    wanted, seen = {nic.partition(":")[0] for nic in named}, set(transport.nics)
    if wanted and seen and (lacking := tuple(sorted(wanted - seen))):
        yield _departure(f"lacked {', '.join(lacking)}", "link-down", lacking)
    elif wanted and seen - wanted:
        yield _departure(f"also had {', '.join(sorted(seen - wanted))}")


def _unproven(trial: Trial, run: LogRun, transports: Mapping[str, Transport], on_nvlink: bool) -> str | None:
    if not run.ranks:
        return "the log lists no ranks"
    if all(row.wrong is None for row in run.rows):
        return "the data was not checked"
    if on_nvlink:
        return None if only_nvlink(transports.values()) else "the log shows no NVLink between nodes"
    if _over_network(trial):
        return _unproven_network(
            trial, [each for each in transports.values() if each.networks or each.collnet]
        )
    if trial.settings.nvlink and not any(each.p2p for each in transports.values()):
        return "the log shows no GPU-to-GPU transport"
    if trial.settings.nvlink is False and not any(each.shm for each in transports.values()):
        return "the log shows no transport through host memory"
    return None


def _unproven_network(trial: Trial, transports: Sequence[Transport]) -> str | None:
    if not transports:
        return "the log shows no network transport"
    if ("NCCL_COLLNET_ENABLE", "1") in trial.settings.env and without_sharp(transports):
        return NO_SHARP
    staged = {nic for each in transports for nic in each.nics_used if nic not in each.nics_with_gdr}
    if trial.settings.gdr and staged:
        return f"NCCL used no GDR on {', '.join(sorted(staged))}, most likely too far from its GPU"
    if not trial.settings.nics or any("Socket" in each.networks for each in transports):
        return None
    if any(each.libfabric for each in transports):
        return "libfabric chose the NICs, whatever was asked for; on EFA, set `fabric.kind: efa`"
    if not all(each.nics for each in transports):
        return "the log does not show which NIC was used; if the plugin ignores NCCL_IB_HCA, remove `nics`"
    return None


def _over_network(trial: Trial) -> bool:
    return len(trial.hosts) > 1 or trial.settings.loopback
