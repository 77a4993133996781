"""A trial's switches as the variables that really do the job."""

import re

from orchestrator.config.inventory import Inventory
from orchestrator.model import Trial

# Left over in a user's shell, any of these would make a trial something other than its label says.
_STRAY = (
    "NCCL_ALGO", "NCCL_PROTO", "NCCL_P2P_DISABLE", "NCCL_DEBUG_FILE",
    "NCCL_TESTS_SPLIT", "NCCL_TESTS_SPLIT_MASK", "NCCL_TESTS_MIN_BW",
)  # fmt: skip
_STRAY_ON_AMD = ("HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_WITHOUT_MSCCL = {"RCCL_MSCCL_ENABLE": "0", "RCCL_MSCCLPP_ENABLE": "0"}  # or it stands in for the algorithm


def nccl_environment(trial: Trial, inventory: Inventory) -> dict[str, str]:
    """The site's variables, then the trial's switches, then what makes the log prove the transport."""
    env = inventory.env | _network(trial, inventory) | _inside_a_node(trial) | _tuning(trial)
    env |= _WITHOUT_MSCCL if trial.settings.algo and is_amd(trial, inventory) else {}
    env |= dict(trial.settings.env) | {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,ENV,NET"}
    env.pop("NCCL_DEBUG_FILE", None)  # only the log comes back
    return env


def mpi_environment(
    inventory: Inventory, one_host: bool = False, nics: tuple[str, ...] = ()
) -> dict[str, str]:
    """MPI only introduces NCCL's ranks. If it opened every NIC, a bad one would fail all trials of its node."""
    env = {"OMPI_MCA_coll_hcoll_enable": "0", "OMPI_MCA_coll_ucc_enable": "0"}
    site = [*inventory.env, *getattr(inventory.launcher, "args", ())]
    if any(re.match(r"(OMPI_MCA_)?(pml|btl|mtl)|UCX_(TLS|NET_DEVICES)", word) for word in site):
        return env
    without_rdma = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "^openib,ofi,uct,usnic", "OMPI_MCA_osc": "^ucx"}
    if one_host:
        return env | without_rdma
    # MPI's TCP hangs on an interface that leads nowhere, so it needs one that is known to work.
    interface = re.fullmatch(r"=([\w.-]+)|([\w.-]+\d)", inventory.env.get("NCCL_SOCKET_IFNAME", ""))
    if interface:
        return env | without_rdma | {"OMPI_MCA_btl_tcp_if_include": interface[1] or interface[2]}
    if nics:  # a bad one then fails only its own trials
        env["UCX_NET_DEVICES"] = ",".join(nic if ":" in nic else f"{nic}:1" for nic in nics)
    return env


def is_amd(trial: Trial, inventory: Inventory) -> bool:
    gpu = inventory.kinds_by_host[trial.hosts[0]].gpu
    return bool(gpu and gpu.amd)


def stray_variables(env: dict[str, str], amd: bool = False) -> tuple[str, ...]:
    return tuple(name for name in _STRAY + _STRAY_ON_AMD * amd if name not in env)


def _network(trial: Trial, inventory: Inventory) -> dict[str, str]:
    settings, env = trial.settings, {}
    if len(trial.hosts) == 1 and not settings.loopback:
        return {}
    # A site's 1 would let NVLink stand in for the NICs.
    env["NCCL_MNNVL_ENABLE"] = "1" if settings.mnnvl else "0"
    if settings.gdr is False:
        env["NCCL_NET_GDR_LEVEL"] = "LOC"  # "on" sets nothing: SYS would allow slow paths as well
    return env if inventory.kinds_by_host[trial.hosts[0]].striped else env | _verbs(trial, inventory)


def _verbs(trial: Trial, inventory: Inventory) -> dict[str, str]:
    """What only NCCL's transport for InfiniBand and RoCE reads."""
    settings, env = trial.settings, {}
    nics = settings.nics or (
        () if "NCCL_IB_HCA" in inventory.env else inventory.kinds_by_host[trial.hosts[0]].nics
    )
    if nics:
        env["NCCL_IB_HCA"] = "=" + ",".join(nics)  # without "=", mlx5_1 also means mlx5_10
    if len(settings.nics) == 1:
        env["NCCL_PXN_DISABLE"] = "1"
    if settings.adaptive_routing is not None:
        env["NCCL_IB_ADAPTIVE_ROUTING"] = str(int(settings.adaptive_routing))
        if not settings.adaptive_routing:
            env["NCCL_IB_AR_THRESHOLD"] = str(2**30)  # the only control before NCCL 2.16
        if levels := inventory.fabric.service_levels:
            env["NCCL_IB_SL"] = str(levels.adaptive if settings.adaptive_routing else levels.static)
    return env


def _inside_a_node(trial: Trial) -> dict[str, str]:
    settings = trial.settings
    off = {"NCCL_P2P_DISABLE": "1", "NCCL_NVLS_ENABLE": "0"}  # NVLS ignores the first
    if settings.loopback:
        return off | {"NCCL_SHM_DISABLE": "1"}
    if settings.nvlink is False:
        return off | {"NCCL_NET_DISABLE_INTRA": "1"}  # or NCCL takes the NICs, which look faster
    return {}


def _tuning(trial: Trial) -> dict[str, str]:
    settings = trial.settings
    env = {"NCCL_ALGO": settings.algo, "NCCL_PROTO": settings.proto}
    if settings.algo and settings.algo.startswith("CollNet"):
        env["NCCL_COLLNET_ENABLE"] = "1"
    if settings.channels:
        # The NCHANNELS pair is for NCCL before 2.17.
        names = ("NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS")
        env |= dict.fromkeys(names, str(settings.channels))
    return {name: value for name, value in env.items() if value}
