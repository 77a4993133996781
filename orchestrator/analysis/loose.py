"""Logs that someone else launched. What ran is worked out from the log, and from an inventory if given."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from orchestrator.analysis.expected import TOLERANCE
from orchestrator.analysis.measurements import (
    CUT_OFF,
    UNKNOWN,
    Measurement,
    Origin,
    Variables,
    site_variables,
    switches_in,
)
from orchestrator.causes import IN_LOGS
from orchestrator.config.hardware import Gpu, gpu_model, known_gpus
from orchestrator.config.hostlist import unlisted
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.errors import InputError
from orchestrator.logs import Log, LogRun
from orchestrator.logs.placement import placement_of
from orchestrator.logs.table import possible_collectives
from orchestrator.logs.transports import only_nvlink, without_sharp
from orchestrator.model import Settings, Sizes, Step, Trial
from orchestrator.results import NO_SHARP, WRONG_DATA, Flaw, Result, known_names, look_up, prove

# These have a column of their own.
_SWITCHES = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_NET_GDR_LEVEL", "NCCL_P2P_DISABLE", "NCCL_IB_ADAPTIVE_ROUTING")
# These differ from host to host, or from launch to launch, in one and the same test.
_INCIDENTAL = ("NCCL_HOSTID", "NCCL_COMM_ID", "CUDA_VISIBLE_DEVICES", "NCCL_SOCKET_IFNAME")


def of_logs(
    logs: Iterable[Log], inventory: Inventory | None = None, collective: str | None = None
) -> Iterator[Measurement]:
    """`collective` is for the logs that do not name theirs."""
    reader = _Reader(inventory, collective)
    for log in logs:
        yield from [reader.planned(log)] if "trial" in log.labels else reader.unplanned(log)


class _Reader:
    def __init__(self, inventory: Inventory | None, collective: str | None) -> None:
        self._inventory, self._collective = inventory, collective
        self._names = known_names(inventory.hosts if inventory else ())
        self._origin, self._seen_kind = cache(self._new_origin), cache(self._new_kind)

    def planned(self, log: Log) -> Measurement:
        """The log of a standalone script says which trial it is, and how it ended."""
        try:
            trial = Trial.from_json(log.labels["trial"])
            step = Step(int(log.labels.get("exit_code", 0)), 0)
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{log.file}: its `# busbw` line is damaged. Remove the line") from None
        result = prove(trial, step, log, self._inventory if self._lists(trial.hosts) else None)
        return self._measure(_file_name(log), result, log.runs[0] if log.runs else LogRun(), planned=True)

    def unplanned(self, log: Log) -> Iterator[Measurement]:
        runs = [*log.runs, LogRun()] if not log.runs or _another_launch_failed(log) else log.runs
        for number, run in enumerate(runs, 1):
            name = _file_name(log) + (f"#{number}" if len(runs) > 1 else "")
            names = {host: look_up(host, self._names) for host in (*run.hosts, *log.transports)}
            placed = placement_of(run)
            hosts = (names[host] if host else unlisted(n, name) for n, host in enumerate(placed.hosts, 1))
            trial = self._trial(name, run, log, tuple(hosts), placed.gpus)
            flaw = _flaw(run, log)
            unverified = None if flaw else _unproven(run, log)
            result = Result(trial, Step(0, 0), replace(log, runs=[run]), names, flaw, unverified)
            inferred = not (run.collective or self._collective) and trial.collective != UNKNOWN
            measurement = _with_evident_nvlink(self._measure(name, result, run, planned=False))
            yield replace(measurement, obscure=_obscure(run, log, placed.doubt), collective_inferred=inferred)

    def _measure(self, name: str, result: Result, run: LogRun, planned: bool) -> Measurement:
        trial, log = result.trial, result.log
        variables = site_variables(self._inventory.env) if planned and self._inventory else ()
        engine = str(log.labels.get("engine", "nccl-tests"))
        origin = self._origin(engine, bool(log.labels.get("simulated")), variables, planned)
        (load,) = origin.traffic.loads([trial])
        return Measurement(name, result, self._kind(trial, run), origin, load)

    def _new_origin(self, engine: str, simulated: bool, variables: Variables, planned: bool) -> Origin:
        return Origin(engine, simulated, self._inventory, None, variables, planned)

    def _lists(self, hosts: tuple[str, ...]) -> bool:
        return bool(self._inventory and hosts and self._inventory.kinds_by_host.keys() >= set(hosts))

    def _trial(
        self, name: str, run: LogRun, log: Log, hosts: tuple[str, ...], gpus: tuple[int, ...]
    ) -> Trial:
        collective = run.collective or self._collective or _evident_collective(run)
        sizes = [row.size_bytes for row in run.rows] or [0]
        return Trial(
            name, collective, hosts, gpus, Sizes(min(sizes), max(sizes)), _settings(run, log, len(hosts))
        )

    def _kind(self, trial: Trial, run: LogRun) -> Kind:
        names = sorted({rank.gpu_name for rank in run.ranks if rank.gpu_name})
        seen = self._seen_kind(tuple(names), len(trial.gpus))
        if self._inventory is None or not trial.hosts:
            return seen
        if self._lists(trial.hosts):
            kinds = {self._inventory.kinds_by_host[host] for host in trial.hosts}
        else:  # containers and pods have names of their own
            kinds = {kind for kind in self._inventory.kinds if kind.model == seen.model}
        stated = kinds.pop() if len(kinds) == 1 else seen
        return stated if not stated.gpus or max(trial.gpus) < stated.gpus else seen

    def _new_kind(self, names: tuple[str, ...], gpus: int) -> Kind:
        models = list(dict.fromkeys(gpu_model(name) or name for name in names))
        figures = self._figures(models[0]) if len(models) == 1 else None
        return Kind((), " and ".join(models) or None, figures, gpus, (), None)

    def _figures(self, model: str) -> Gpu | None:
        return self._inventory.gpu_figures(model) if self._inventory else known_gpus().get(model)


def _with_evident_nvlink(measurement: Measurement) -> Measurement:
    """A log without NCCL's lines shows NVLink between the nodes of a domain by beating their NICs."""
    result, hosts = measurement.result, measurement.hosts
    domains = list(map(measurement.origin.topology.domain_of.get, hosts))
    if None in domains or len(set(domains)) == len(hosts) or result.log.shows_channels:
        return measurement
    if not (high := measurement.expected.high) or measurement.plateau <= high * (1 + TOLERANCE):
        return measurement
    trial = replace(result.trial, settings=replace(result.trial.settings, mnnvl=True))
    (load,) = measurement.origin.traffic.loads([trial])
    return replace(measurement, result=replace(result, trial=trial), load=load)


def _file_name(log: Log) -> str:
    """A name in another encoding could not be written into a report."""
    return log.file.encode(errors="replace").decode()


def _evident_collective(run: LogRun) -> str:
    """Old logs do not name it, but their columns may allow only one."""
    possible = possible_collectives(run)
    return possible[0] if len(possible) == 1 else UNKNOWN


def _settings(run: LogRun, log: Log, nodes: int) -> Settings:
    transports = [] if _runs_differ(log) else list(log.transports.values())
    env = {name: value for transport in transports for name, value in transport.settings.items()}
    settings = switches_in(env)
    rest = [pair for pair in site_variables(env) if pair[0] not in _SWITCHES + _INCIDENTAL]
    if _groups(run) > 1:
        rest.append(("NCCL_TESTS_SPLIT", f"{_groups(run)} groups"))
    shown = {transport.gdr for transport in transports} - {None}
    gdr = None if nodes == 1 else all(shown) if shown else settings.gdr
    linked = nodes == 1 and any(transport.p2p for transport in transports)
    if nodes > 1 and only_nvlink(transports):
        gdr, linked = None, True
    return replace(
        settings,
        gdr=gdr,
        nvlink=linked or settings.nvlink,
        algo=None if _lacks_sharp(log) else settings.algo,
        env=tuple(rest),
        mnnvl=(nodes > 1 and any(transport.mnnvl for transport in transports)) or None,
    )


def _lacks_sharp(log: Log) -> bool:
    """Before 2.24, NCCL runs a ring in place of a CollNet that it cannot have."""
    transports = log.transports.values()
    asked = any(each.settings.get("NCCL_ALGO", "").lower().startswith("collnet") for each in transports)
    return asked and without_sharp(transports)


def _groups(run: LogRun) -> int:
    return len({rank.group for rank in run.ranks})


def _runs_differ(log: Log) -> bool:
    """A log's transports and settings are those of all its runs together."""
    return len(log.runs) > 1 and any(
        each.gdr_mixed or (each.p2p and each.shm) or switches_in(each.settings) != Settings()
        for each in log.transports.values()
    )


def _obscure(run: LogRun, log: Log, of_placement: str | None) -> str | None:
    if _groups(run) > 1:
        return "the ranks were split into groups, whose times are averaged"
    if of_placement:
        return of_placement
    return "the runs in one file may differ in settings, so give each its own" if _runs_differ(log) else None


def _another_launch_failed(log: Log) -> bool:
    """One that never got as far as a header, so that the other runs would pass for the whole log."""
    fatal = [cause for cause in log.causes if cause.fatal]
    later = (cause for cause in fatal if cause.line_number > log.runs[0].line_number)
    failed = bool(fatal and log.first_error) or any(IN_LOGS[cause.cause].setup for cause in later)
    return failed and all(run.complete for run in log.runs)


def _flaw(run: LogRun, log: Log) -> Flaw | None:
    if run.wrong_data:
        return WRONG_DATA
    if any(cause.cause == "non-mpi-build" for cause in log.causes):
        return Flaw("wrong-ranks", "its ranks each ran alone")
    if not run.complete and (log.first_error or any(cause.fatal for cause in log.causes)):
        place = f"it failed on {log.first_error_host}: " if log.first_error_host else ""
        return Flaw("crashed", place + log.first_error if log.first_error else "it failed")
    return None if run.rows else Flaw("no-rows", "it holds no results")


def _unproven(run: LogRun, log: Log) -> str | None:
    if not run.complete:
        return CUT_OFF
    if not run.ranks:
        return "the log lists no ranks"
    if run.checked is False:
        return "the data was not checked"
    if _lacks_sharp(log):
        return NO_SHARP
    return None if log.shows_channels else "the log shows no transport"
