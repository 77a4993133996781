"""Hunts of simulated clusters, with their folders."""

from unittest import mock

from orchestrator import report, runner
from orchestrator.runner import control


def hunt(folder, inventory):
    """The pages are left out: they take most of the time."""
    with mock.patch("orchestrator.report.pages.write_pages"), mock.patch.object(report, "warm_up"):
        return control.start(runner.create(inventory, folder))


def bad_cable(*ends):
    return {"cause": "bad-uplink", "cable": ends, "share": 0.4}
