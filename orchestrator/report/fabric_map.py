"""The fabric by tier, with its faults marked. Each tier is one row, however many switches it has."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from orchestrator.model import Finding
from orchestrator.report.data import Report
from orchestrator.report.drawing import COLOURS, GREY, WIDTH, Chart, clipped, figure_of, finish, new_axes
from orchestrator.report.places import heading, switch_port
from orchestrator.topology import Port, Topology, tiers
from orchestrator.wording import natural

# All lengths are inches, and so are the axes' units.
LEFT, RIGHT = 1.0, 0.15
SPAN = WIDTH - LEFT - RIGHT
TIER, BELOW, ABOVE, KEY_LINE, LEGEND = 1.0, 0.55, 0.2, 0.19, 0.35
BOX_HEIGHT, WIDEST_BOX, POD_GAP, LETTER, BADGE = 0.2, 1.1, 0.08, 0.062, 0.21
MOST_LINES = 400  # beyond which the links between two groups are one band
MOST_NUMBERED = 12
MOST_FABRICS = 2
TIER_NAMES = {1: ("leaf", "leaves"), 2: ("spine", "spines"), 3: ("core", "cores")}
FAULT, DOUBT, LINK, USED, UNUSED = COLOURS[1], COLOURS[0], "#c4c4c4", "#c9dcec", "#ffffff"

Point = tuple[float, float]


class Box(NamedTuple):
    x: float  # its middle
    y: float
    width: float
    group: str  # its pod, or above the pods its tier

    @property
    def middle(self) -> Point:
        return self.x, self.y


def fabric_maps(report: Report) -> Iterator[Chart]:
    """One for each fabric that has switches above its leaves. Runs on one fabric share the latest one's map."""
    fabrics: dict[object, Topology] = {}
    for topology in report.topologies:
        if max(topology.tier.values(), default=0) > 1:
            fabrics[_fabric(topology)] = topology
    for fabric, topology in list(fabrics.items())[-MOST_FABRICS:]:
        same = [each for each in report.topologies if _fabric(each) == fabric]
        numbered = enumerate(report.verdict.findings, 1)  # as in the work order
        findings = {number: each for number, each in numbered if report.topology_of(each) in same}
        yield _Map(topology, {leaf for each in same for leaf in each.switches}).draw(report, findings)


def _fabric(topology: Topology) -> object:
    return frozenset(topology.guid_of.values() or topology.tier)


class _Map:
    def __init__(self, topology: Topology, used: set[str]) -> None:
        self._topology, self._used = topology, used
        self._rows: dict[int, list[str]] = defaultdict(list)
        for switch in sorted(topology.tier, key=natural):
            self._rows[topology.tier[switch]].append(switch)
        self._top = max(self._rows)
        self._pod_of = tiers.groups(topology.neighbours, [*self._rows[1], *self._rows[2]])
        self._boxes = dict(self._laid_out())

    def draw(self, report: Report, findings: Mapping[int, Finding]) -> Chart:
        marks = {number: points for number, each in findings.items() if (points := self._points(each))}
        # The cables and switches first, since the map of nodes has the NICs too.
        listed = sorted(sorted(marks, key=lambda number: bool(findings[number].host))[:MOST_NUMBERED])
        key_height = KEY_LINE * (len(listed) + (len(marks) > len(listed)))
        bottom, top = -BELOW - key_height, _height(self._top) + ABOVE
        title = "The fabric by tier" + " (simulated)" * ("simulated" in report.sources)
        axes = new_axes(title, top - bottom + 0.4 + LEGEND, LEFT, RIGHT, LEGEND)
        axes.set(xlim=(0, SPAN), ylim=(bottom, top))
        axes.set_axis_off()
        self._draw_links(axes)
        self._draw_switches(axes, {each.switch or each.leaf for each in findings.values() if not each.cable})
        busy = [line for ends in report.verdict.busy_cables if (line := self._line(ends))]
        axes.add_collection(LineCollection(busy, colors=DOUBT, linewidths=1.6, linestyles="--", zorder=2))
        lines = [points for points in marks.values() if len(points) == 2]
        axes.add_collection(LineCollection(lines, colors=FAULT, linewidths=2.2, zorder=2, clip_on=False))
        self._number(axes, {number: marks[number] for number in listed})
        for row, number in enumerate(listed, 1):
            y, share = -BELOW - KEY_LINE * (row - 0.5), findings[number].figures.get("share")
            _badge(axes, (0.1, y), number)
            text = clipped(heading(findings[number]), 100) + (
                f": {share:.0%} of the expected rate" if share else ""
            )
            axes.text(0.26, y, text, size=8, va="center")
        if more := len(marks) - len(listed):
            axes.text(
                0.26, bottom + KEY_LINE / 2, f"and {more:,} more, without a number", size=8, va="center"
            )
        self._legend(axes, bool(marks), bool(busy))
        return finish(axes, title)

    # Places

    def _laid_out(self) -> Iterator[tuple[str, Box]]:
        """A pod's spines stand over its leaves. Higher tiers take the whole width."""
        pods: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for switch in (*self._rows[1], *self._rows[2]):
            pods[self._pod_of[switch]][self._topology.tier[switch]].append(switch)
        sizes = {pod: max(map(len, rows.values())) for pod, rows in pods.items()}
        gap = min(POD_GAP, SPAN / 5 / len(pods))
        unit, left = (SPAN - gap * (len(pods) - 1)) / sum(sizes.values()), 0.0
        for pod, rows in pods.items():
            for tier, row in rows.items():
                yield from _spread(row, tier, left, unit * sizes[pod], pod)
            left += unit * sizes[pod] + gap
        for tier in range(3, self._top + 1):
            yield from _spread(self._rows[tier], tier, 0, SPAN, "")

    def _line(self, ends: Iterable[str]) -> list[Point]:
        switches = [switch_port(end).switch for end in ends]
        return self._between(*switches) if all(map(self._boxes.get, switches)) else []

    def _between(self, one: str, other: str) -> list[Point]:
        lower, upper = sorted((self._boxes[one], self._boxes[other]), key=lambda box: box.y)
        return [(lower.x, lower.y + BOX_HEIGHT / 2), (upper.x, upper.y - BOX_HEIGHT / 2)]

    def _points(self, finding: Finding) -> list[Point]:
        """A cable's two ends, or a stub that hangs from a NIC's leaf or stands on a switch."""
        if finding.cable:
            return self._line(finding.cable)
        port = Port(finding.host or "", finding.nic)
        leaf = self._topology.leaf_of.get(port) if finding.nic or finding.switch_port else None
        if box := self._boxes.get(leaf or ""):
            return [(box.x, box.y - BOX_HEIGHT / 2), (box.x, box.y - BOX_HEIGHT / 2 - 0.3)]
        if box := self._boxes.get(finding.switch or finding.leaf or ""):
            return [(box.x, box.y + BOX_HEIGHT / 2 + BADGE / 2)]
        return []

    # Drawing

    def _draw_links(self, axes: Axes) -> None:
        links = [
            (one, other) for one, own in self._topology.neighbours.items() for other in own if one < other
        ]
        if len(links) <= MOST_LINES:
            lines = [self._between(*link) for link in sorted(links)]
            axes.add_collection(LineCollection(lines, colors=LINK, linewidths=0.5, zorder=1))
            return
        reach: dict[tuple[float, str], list[float]] = defaultdict(list)
        for box in self._boxes.values():
            reach[box.y, box.group] += [box.x - box.width / 2, box.x + box.width / 2]
        groups = {
            tuple(sorted((self._boxes[end].y, self._boxes[end].group) for end in link)) for link in links
        }
        bands = [
            [
                *((x(reach[lower]), lower[0] + BOX_HEIGHT / 2) for x in (min, max)),
                *((x(reach[upper]), upper[0] - BOX_HEIGHT / 2) for x in (max, min)),
            ]
            for lower, upper in sorted(groups)
        ]
        axes.add_collection(PolyCollection(bands, facecolors=GREY, alpha=0.09, linewidths=0, zorder=1))

    def _draw_switches(self, axes: Axes, faulty: set[str | None]) -> None:
        shapes, colours = [], []
        for switch, box in sorted(self._boxes.items(), key=lambda item: item[0] in faulty):
            half = max(box.width, 0.05 * (switch in faulty)) / 2
            corners = ((-1, -1), (1, -1), (1, 1), (-1, 1))
            shapes.append([(box.x + half * x, box.y + BOX_HEIGHT / 2 * y) for x, y in corners])
            outside = self._topology.tier[switch] == 1 and switch not in self._used
            colours.append(FAULT if switch in faulty else UNUSED if outside else USED)
        axes.add_collection(
            PolyCollection(
                shapes, facecolors=colours, edgecolors=GREY, linewidths=0.25, zorder=3, clip_on=False
            )
        )
        for tier, row in self._rows.items():
            # In a map written by hand, one entry may stand for many switches.
            count = len(row) if self._topology.peer or tier == 1 else None
            axes.text(-0.12, _height(tier), _tier_name(tier, count), size=8, ha="right", va="center")
            if all(len(switch) * LETTER <= self._boxes[switch].width for switch in row):
                for switch in row:
                    colour = "white" if switch in faulty else "black"
                    where = self._boxes[switch].middle
                    axes.text(*where, clipped(switch, 30), size=7, ha="center", va="center", color=colour)

    def _number(self, axes: Axes, marks: Mapping[int, Sequence[Point]]) -> None:
        """A badge that would cover another moves aside, and keeps a thread to its mark."""
        taken: list[Point] = []
        for number, points in marks.items():
            (x0, y0), (x1, y1) = points[0], points[-1]
            x, y = ((x0 + x1) / 2, (y0 + y1) / 2) if y1 > y0 else (x1, y1)
            steps = sorted(range(-MOST_NUMBERED, MOST_NUMBERED + 1), key=abs)
            free = (
                at
                for at in (x + step * BADGE for step in steps)
                if 0 <= at <= SPAN
                and all(abs(at - a) >= 0.9 * BADGE or abs(y - b) >= BADGE for a, b in taken)
            )
            taken.append((next(free, x), y))
            axes.add_line(Line2D([x, taken[-1][0]], [y, y], color=FAULT, lw=0.8, zorder=4))
            _badge(axes, taken[-1], number)

    def _legend(self, axes: Axes, faults: bool, busy: bool) -> None:
        outside = not self._used.issuperset(self._rows[1])
        entries = [
            (True, Patch(fc=USED, ec=GREY, lw=0.5, label="switch")),
            (outside, Patch(fc=UNUSED, ec=GREY, lw=0.5, label="leaf with no node in this run")),
            (True, Line2D([], [], color=LINK, label="cables")),
            (faults, Line2D([], [], color=FAULT, lw=2.2, label="faulty; a NIC hangs below its leaf")),
            (busy, Line2D([], [], color=DOUBT, lw=1.6, ls="--", label="slow or busy")),
        ]
        handles = [handle for shown, handle in entries if shown]
        figure_of(axes).legend(handles=handles, loc="lower center", ncols=len(handles), fontsize=8)


def _height(tier: int) -> float:
    return (tier - 1) * TIER


def _spread(
    row: Sequence[str], tier: int, left: float, width: float, group: str
) -> Iterator[tuple[str, Box]]:
    pitch = width / len(row)
    for index, switch in enumerate(row):
        yield switch, Box(left + (index + 0.5) * pitch, _height(tier), min(0.9 * pitch, WIDEST_BOX), group)


def _tier_name(tier: int, count: int | None) -> str:
    one, several = TIER_NAMES.get(tier, (f"on tier {tier}",) * 2)
    return f"{count:,} {one if count == 1 else several}" if count else several


def _badge(axes: Axes, at: Point, number: int) -> None:
    axes.add_line(
        Line2D([at[0]], [at[1]], marker="o", ms=12, mfc=FAULT, mec="white", zorder=5, clip_on=False)
    )
    axes.text(
        *at, str(number), size=7, weight="bold", color="white", ha="center", va="center_baseline", zorder=6
    )
