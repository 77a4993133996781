"""Limits as `scontrol show config` states them. tests/cluster/test_site.py has them at work."""

import math
import os

import pytest

from orchestrator.launchers.slurm_limits import Limits, ports_for


@pytest.mark.parametrize(
    ("user", "parameters", "seconds"),
    [
        (4242, "rl_enable", 49),
        (4242, "enable_configless,rl_enable,rl_bucket_size=8,rl_refill_rate=4,rl_refill_period=4", 120),
        (4242, "(null)", 0),
        (0, "rl_enable", 0),
        (64030, "rl_enable", 0),
    ],
)
def test_the_time_to_start_64_steps(monkeypatch, user, parameters, seconds):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    limits = Limits.of({"SlurmctldParameters": parameters, "SlurmUser": "slurm(64030)"})
    assert limits.seconds_to_start(64) == seconds


def test_ports():
    assert [Limits.of({"SrunPortRange": each}).ports for each in ("0-0", "60001-63000")] == [math.inf, 3000]
    assert [ports_for(hosts) - 1 for hosts in (1, 48, 50, 200)] == [4, 4, 6, 12]  # the manual's examples
