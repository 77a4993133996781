"""A work order's commands, and the counters' files, with the real InfiniBand tools on a fabric that ibsim plays."""

import csv
import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from orchestrator import api
from orchestrator.topology import Topology
from tests.hunt.rehearsal import fat_tree
from tests.report.hunts import bad_cable, hunt

CABLE = ("leaf-0-1:6", "spine-0-0:4")
PATH = f"{os.environ['PATH']}:/usr/sbin"
# In namespaces of its own, with any real adapter hidden. It runs each line of its input as a command.
SCRIPT = """
[ ! -d /dev/infiniband ] || mount -t tmpfs none /dev/infiniband
export OSM_CACHE_DIR=$PWD OSM_TMP_DIR=$PWD
mkfifo console
exec 3<>console
ibsim -s net <console >ibsim.log 2>&1 &
until grep -q sim:ctl /proc/net/unix; do sleep 0.1; done
ibsim-run opensm --routing_engine ftree -d2 --log_file opensm.log </dev/null >opensm.out 2>&1 &
until grep -qs "SUBNET UP" opensm.log; do sleep 0.1; done  # a port is active before the tables are whole
while read -r line; do eval "$line" </dev/null 2>&1; echo "exit $?"; done
"""


@pytest.fixture
def ibsim(tmp_path):
    if missing := [name for name in ("ibsim", "opensm", "perfquery") if not shutil.which(name, path=PATH)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)} (see .ci/run)")
    text = gzip.decompress(Path(fat_tree(speed="HDR").fabric.ibnetdiscover).read_bytes()).decode()
    narrow = re.sub(r'(\[4\]\t\t# "spine-0-0"|\[6\]\t\t# "leaf-0-1")( lid \d+) 4x', r"\1\2 1x", text)
    (tmp_path / "net").write_text(narrow)
    alone = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with subprocess.Popen(
        [*alone, "bash", "-c", SCRIPT], cwd=tmp_path, env=os.environ | {"PATH": PATH},
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
    ) as shell:  # fmt: skip

        def run(line, codes=(0,)):
            print(line, file=shell.stdin, flush=True)
            output = ""
            while not (said := shell.stdout.readline()).startswith("exit "):
                assert said, output
                output += said
            assert int(said.split()[1]) in codes, f"{line}\n{output}"
            return output

        try:
            yield run
        finally:
            shell.kill()


def confirm(ibsim, row):
    return [ibsim(f"timeout 20 ibsim-run {command}") for command in row["confirm"].split("; ")]


def test_the_real_tools_take_its_commands_and_their_output_is_read(ibsim, tmp_path):
    for tool in ("ibnetdiscover", "dump_fts", "ibqueryerrors"):
        ibsim(f"ibsim-run {tool} >{tool}.txt")
    spine = {"cause": "slow-switch", "switch": "spine-0-1", "share": 0.5}
    inventory = fat_tree(faults=[bad_cable(*CABLE), spine], nic_gbps=200).with_files(
        lambda key, _: tmp_path / ("dump_fts.txt" if key == "routes" else "ibnetdiscover.txt")
    )
    hunt(tmp_path / "hunt", inventory)
    with (tmp_path / "hunt/work-order.csv").open() as file:
        order = {row["cause"]: row for row in csv.DictReader(file)}
    trace, *_, links, counters = confirm(ibsim, order["slow-switch"])
    assert '"spine-0-1"' in trace
    assert links.count('spine-0-1" ') == 16 and " port 16 " in counters

    guid = Topology(inventory).guid_of["spine-0-0"]
    ibsim(f"""echo 'PerformanceSet "S-{guid:016x}"[4] PortCounters.PortRcvErrors=187' >&3""")
    trace, *_, state, near, far = confirm(ibsim, order["bad-uplink"])
    assert re.search(r'\[6\] -> .*\[4\] .*"spine-0-0"|\[4\] -> .*\[6\] .*"leaf-0-1"', trace)
    assert re.search(r"LinkWidthActive:\.+1X", state)

    (tmp_path / "perfquery.txt").write_text(near + far)
    ibsim("ibsim-run ibqueryerrors --report-port >errors.txt", codes=(1,))
    ibsim("ibsim-run iblinkinfo >links.txt; ibsim-run iblinkinfo --line >lines.txt")
    new, narrow = "spine-0-0:4 has 187 new receive errors", "leaf-0-1:6 runs at 50 Gb/s (1x50), not 200"
    for name, lines in {
        "perfquery": [new],
        "errors": [narrow, new],
        "links": [narrow],
        "lines": [narrow],
    }.items():
        outcome = api.load(
            tmp_path / "hunt",
            counters=tmp_path / f"{name}.txt",
            counters_before=tmp_path / "ibqueryerrors.txt",
        )
        assert [line for finding in outcome.verdict.findings for line in finding.counters] == lines
        assert not any("No finding" in note for note in outcome.verdict.advice)

    after = ibsim(f"ibsim-run {order['bad-uplink']['disable'].removeprefix('# SIMULATED: ')}")
    assert re.search(
        r"After PortInfo set:\n# Port info: Lid \d+ port 6\n(.*\n)*PhysLinkState:\.+Disabled", after
    )
