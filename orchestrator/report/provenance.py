"""What the figures were measured with. Of the environment, only NCCL, MPI, UCX and CUDA settings pass."""

import shlex
from collections import defaultdict

from orchestrator.analysis.measurements import Measurement, site_variables
from orchestrator.config.hostlist import fold
from orchestrator.engines.environment import nccl_environment
from orchestrator.engines.nccl_tests import arguments
from orchestrator.logs.secrets import is_setting
from orchestrator.nodes import evidence
from orchestrator.report.data import Report

Facts = dict[str, dict[str, str]]  # fact -> value -> the hosts that have it; "" for the whole run


def environment(report: Report) -> Facts:
    facts: Facts = defaultdict(dict)
    for run in report.runs:
        setup, fabric = run.setup, run.setup.inventory.fabric
        stated = {"launcher": setup.inventory.launcher.kind, "engine": setup.engine, **setup.versions}
        stated |= site_variables(setup.inventory.env)
        if levels := fabric.service_levels:
            stated["service levels"] = f"adaptive {levels.adaptive}, static {levels.static}"
        for fact, value in stated.items():
            facts[fact][value] = ""
        for kind in setup.inventory.kinds:
            facts["stated hardware"][str(kind)] = fold(kind.hosts)
        for fact, values in evidence.environment(run).items():
            facts[fact] |= values
    for each in report.measurements:
        for log_run in each.result.log.runs:
            if log_run.nccl_version:
                facts["NCCL"][log_run.nccl_version] = ""
            if log_run.tests_version:
                facts["nccl-tests"][log_run.tests_version] = ""
        if not each.origin.planned:
            for name, value in each.result.trial.settings.labels().items():
                facts[name][value] = ""
    return dict(facts)


def command(each: Measurement) -> str | None:
    """What each rank ran. The trial's script adds the launcher, and the site's other variables."""
    trial, origin = each.result.trial, each.origin
    if not (origin.run and origin.inventory):
        return None
    env = {} if origin.host_memory else nccl_environment(trial, origin.inventory)
    settings = [f"{name}={shlex.quote(value)}" for name, value in env.items() if is_setting(name)]
    program = (
        f"{trial.collective}_perf"
        if origin.engine == "nccl-tests"
        else f"[{origin.engine} {trial.collective}]"
    )
    return " ".join([*settings, program, *arguments(trial)])
