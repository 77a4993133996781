"""Commands that look at the nodes without a benchmark."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.run import Nodes
from orchestrator.errors import InputError

commands = typer.Typer()
Cabling = Annotated[Path | None, typer.Option(metavar="FILE", help="The saved output of ibnetdiscover.")]
Ssh = Annotated[bool, typer.Option("--ssh", help="Reach Slurm's nodes over SSH, even busy or drained ones.")]
Timeout = Annotated[int, typer.Option(metavar="SECONDS", min=3, max=3600, help="How long a node may take.")]


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


@commands.command()
def discover(
    slurm: Annotated[bool, typer.Option("--slurm", help="Ask Slurm too, beside saved files.")] = False,
    partition: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: that with the most GPUs.")
    ] = None,
    account: Annotated[str | None, typer.Option(metavar="NAME", help="The Slurm account.")] = None,
    ssh: Ssh = False,
    hosts: Annotated[str | None, typer.Option(metavar="LIST", help="No Slurm: ask these over SSH.")] = None,
    hostfile: Annotated[Path | None, typer.Option(metavar="FILE", help="The same, from a hostfile.")] = None,
    head: Annotated[str | None, typer.Option(metavar="HOST", help="Go through this head node.")] = None,
    fabric: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Run ibnetdiscover and dump_fts, and keep their output here."),
    ] = None,
    fabric_via: Annotated[
        str | None,
        typer.Option(metavar="mlx5_0,...", help="For --fabric: a device of this node on each subnet."),
    ] = None,
    ibnetdiscover: Cabling = None,
    topology: Annotated[
        Path | None, typer.Option(metavar="FILE", help="topology.conf or topology.yaml.")
    ] = None,
    nodes: Nodes = None,
    gpus: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=72, help="GPUs on a node, where no source tells.")
    ] = None,
    nic_names: Annotated[
        str | None,
        typer.Option(metavar="HCA-1=mlx5_0,...", help="The devices behind ibnetdiscover's labels."),
    ] = None,
    timeout: Timeout = 30,
) -> None:
    """Print an inventory, from the local Slurm, from nodes over SSH, or from saved files."""
    from orchestrator.nodes import discover as sources

    request = sources.Request(
        slurm=slurm, partition=partition, account=account, ssh=ssh, hosts=hosts, hostfile=hostfile, head=head,
        ibnetdiscover=ibnetdiscover, topology=topology, nodes=nodes, gpus=gpus, nic_names=nic_names,
        fabric=fabric, fabric_via=fabric_via, timeout_s=timeout,
    )  # fmt: skip
    text, messages = sources.discover(request)
    for message in messages:
        print(message, file=sys.stderr)
    print(text, end="")


@commands.command()
def check(
    inventory: Annotated[
        Path | None, typer.Argument(metavar="INVENTORY", help="The cluster's YAML file.")
    ] = None,
    nodes: Nodes = None,
    ssh: Ssh = False,
    ibnetdiscover: Cabling = None,
    format: Annotated[Format, typer.Option(case_sensitive=False, help="How to print it.")] = Format.TEXT,
    timeout: Timeout = 30,
) -> None:
    """Inspect every node, with no benchmark. With --ibnetdiscover and no inventory, only the cabling."""
    import json

    from orchestrator.config.loading import load_inventory
    from orchestrator.model import EXIT_CODES
    from orchestrator.nodes import check as checking

    if inventory:
        inspection = checking.check(load_inventory(inventory, nodes), ibnetdiscover, ssh, timeout)
    elif ibnetdiscover and nodes is None and not ssh:
        inspection = checking.check_cabling(ibnetdiscover)
    else:
        raise InputError("check needs an INVENTORY. `busbw discover` prints one")
    print(
        json.dumps(inspection.to_json(), indent=1) if format is Format.JSON else "\n".join(inspection.lines())
    )
    raise typer.Exit(EXIT_CODES[inspection.verdict.status])
