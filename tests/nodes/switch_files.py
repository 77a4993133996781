"""What ibqueryerrors, perfquery and iblinkinfo would print for a topology. Ports are written as switch:port."""

from orchestrator.report.places import switch_port


def ibqueryerrors(topology, errors=None, nodes=None, footer=("## Thresholds: ", "## Suppressed:")):
    """`errors`: for each port, each counter's value."""
    lines = []
    for end, counters in (errors or {}).items():
        cable = topology.wiring.cables[switch_port(end)]
        counts = "".join(f" [{name} == {value}]" for name, value in counters.items())
        lines.append(f'Errors for {cable.guid:#x} "{cable.switch}"')
        lines += [f"   GUID {cable.guid:#x} port {port}:{counts}" for port in ("ALL", cable.port)]
    nodes = nodes or len(topology.guid_of) + len(topology.plugged_into)
    lines += ["", f"## Summary: {nodes} nodes checked, {len(errors or ())} bad nodes found"]
    lines.append(f"##          96 ports checked, {len(errors or ())} ports have errors beyond threshold")
    return "\n".join([*lines, *footer, ""])


def perfquery(lid, port, title="Port counters", **counters):
    fields = {"PortSelect": port, "CounterSelect": "0x0000", **counters}
    lines = (f"{name + ':':.<33}{value}\n" for name, value in fields.items())
    return f"# {title}: Lid {lid} port {port} (CapMask: 0x1300)\n{''.join(lines)}"


def iblinkinfo(topology, states, lid=None):
    """`states`: for each port, what stands between its brackets."""
    lines = []
    for end, state in states.items():
        cable = topology.wiring.cables[switch_port(end)]
        far = f'{cable.far_lid:6} {cable.far_port:4}[  ] "{cable.far_name}" (Could be 12X )'
        lines.append(f"Switch: {cable.guid:#018x} {cable.switch}:")
        lines.append(f"      {lid or cable.lid:6} {cable.port:4}[  ] ==({state})==>  {far}")
    return "\n".join([*lines, ""])


def up(width, lane=106.25):
    return f"{width:2}X {lane:13} Gbps Active/  LinkUp"


def saved(folder, name, *texts):
    """A file for each text."""
    paths = [folder / f"{name}{number}.txt" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths
