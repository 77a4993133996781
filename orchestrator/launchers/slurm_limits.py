"""A site's limits on steps: how many may run at once, how fast they may start, and how many a job may have."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

STARTS_PER_S = 250  # where the site sets no limit, so as not to flood the controller
REQUESTS_PER_STEP = 2  # srun looks the job up, and then asks for the step
SPARE_STEPS = 10


@dataclass(frozen=True)
class Limits:
    ports: float  # for all the sruns of one machine
    starts_per_s: float
    burst: float  # starts that need no pause
    steps: int

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> "Limits":
        """From `scontrol show config`."""
        low, _, high = settings.get("SrunPortRange", "0-0").partition("-")
        ports = int(high) - int(low) + 1 if int(high or 0) else math.inf
        return cls(ports, *_pace(settings), int(settings.get("MaxStepCount", 40_000)) - SPARE_STEPS)

    @property
    def rate_limited(self) -> bool:
        return self.starts_per_s < STARTS_PER_S

    def seconds_to_start(self, steps: int) -> float:
        return max(steps - self.burst, 0) / self.starts_per_s


def ports_for(hosts: int) -> int:
    """As slurm.conf's manual counts them for one srun, and one more for PMI-2."""
    return 5 + 2 * ((hosts - 1) // 48)


def _pace(settings: Mapping[str, str]) -> tuple[float, float]:
    """An srun over the limit sleeps longer at each refusal, so staying under it is also the fastest way."""
    parameters = settings.get("SlurmctldParameters", "").lower()
    exempt = os.geteuid() == 0 or settings.get("SlurmUser", "").endswith(f"({os.geteuid()})")
    if "rl_enable" not in parameters or exempt:
        return STARTS_PER_S, STARTS_PER_S
    given = {name: max(int(value), 1) for name, value in re.findall(r"rl_(\w+)=(\d+)", parameters)}
    requests_per_s = given.get("refill_rate", 2) / given.get("refill_period", 1)
    burst = given.get("bucket_size", 30) // REQUESTS_PER_STEP
    return min(requests_per_s / REQUESTS_PER_STEP, STARTS_PER_S), max(burst, 1)
