"""Holding MPI to the NICs of a trial, and the counters that show whether it obeyed."""

import os
from collections.abc import Sequence
from contextlib import suppress

SYSFS = "/sys/class"
RDMA_COUNTER_BYTES = 4
SLACK_BYTES = 2**22  # for the probe's own messages and the node's daemons


def pin(nics: Sequence[str]) -> None:
    """Before MPI starts. A NIC that is down is left out, or MPI would not start on any host."""
    usable = [nic for nic in nics if state(nic) == "up"]
    rdma = [":".join(_device_and_port(nic)) for nic in usable if _read(_rdma_file(nic, "state"))]
    if rdma or usable:
        os.environ["UCX_NET_DEVICES"] = ",".join(rdma or usable)
    if usable and not rdma:
        os.environ["OMPI_MCA_btl_tcp_if_include"] = ",".join(usable)  # noqa: SIM112


def state(nic: str) -> str | None:
    """None where the host has no such device."""
    if text := _read(_rdma_file(nic, "state")):
        return "up" if text.endswith("ACTIVE") else "down"
    text = _read(f"{SYSFS}/net/{nic}/operstate")
    return text and ("up" if text in ("up", "unknown") else "down")


def carried(nics: Sequence[str]) -> int | None:
    """Bytes in and out so far; None unless every NIC has counters."""
    counts = [_carried(nic) for nic in nics]
    return None if None in counts else sum(filter(None, counts))


def doubt(nics: Sequence[str], before: int | None, moved: int) -> str | None:
    """Why the NICs' counters do not show that they, and they alone, carried these bytes."""
    names, after = ",".join(nics), carried(nics)
    if before is None or after is None:
        return f"has no counters for {names}, so the traffic may have used another NIC"
    if not 0.9 * moved <= after - before <= 1.5 * moved + SLACK_BYTES:
        return f"moved {moved} bytes while {names} carried {after - before}, so the figures may not be that NIC's"
    return None


def _carried(nic: str) -> int | None:
    rdma = [_read(_rdma_file(nic, f"counters/port_{way}_data")) for way in ("xmit", "rcv")]
    ethernet = [_read(f"{SYSFS}/net/{nic}/statistics/{way}_bytes") for way in ("tx", "rx")]
    for texts, unit in ((rdma, RDMA_COUNTER_BYTES), (ethernet, 1)):
        if all(text and text.isdigit() for text in texts):
            return unit * sum(int(text or 0) for text in texts)
    return None


def _device_and_port(nic: str) -> tuple[str, str]:
    device, _, port = nic.partition(":")
    return device, port or "1"


def _rdma_file(nic: str, name: str) -> str:
    return "{}/infiniband/{}/ports/{}/{}".format(SYSFS, *_device_and_port(nic), name)


def _read(path: str) -> str | None:
    with suppress(OSError), open(path) as file:  # noqa: PTH123  # pathlib is slow to import
        return file.read().strip()
    return None
