"""From saved ibqueryerrors, perfquery and iblinkinfo to signs on cables. tests/cluster has the real tools."""

from dataclasses import replace

import pytest

from orchestrator.errors import InputError
from orchestrator.nodes.switches import read_signs
from orchestrator.topology import Port, Topology
from tests.hunt.rehearsal import fat_tree
from tests.nodes.switch_files import iblinkinfo, ibqueryerrors, perfquery, saved, up

FABRIC = Topology(fat_tree())
PORT, LID = "leaf-0-1:6", FABRIC.lid_of["leaf-0-1"]
CLEAN = ibqueryerrors(FABRIC)
OLD = f"{PORT} has 187 receive errors since the last reset"


def errors(value, name="PortRcvErrors", **options):
    return ibqueryerrors(FABRIC, {PORT: {name: value}}, **options)


@pytest.fixture
def signs(tmp_path):
    def read(after, *before):
        found, _ = read_signs(
            FABRIC.wiring, saved(tmp_path, "after", after), saved(tmp_path, "before", *before)
        )
        return [(sign.text, sign.damning) for sign in found]

    return read


@pytest.mark.parametrize(
    ("before", "after", "text", "damning"),
    [
        (CLEAN, errors(187), "187 new receive errors", True),
        (errors(13), errors(200), "187 new receive errors", True),
        (perfquery(LID, 6, PortRcvErrors=13), errors(200), "187 new receive errors", True),
        (CLEAN, perfquery(LID, 6, LinkDownedCounter=1), "1 new link drop", True),
        (
            errors(900),
            errors(187),
            "at least 187 new receive errors (the counter was reset in between)",
            True,
        ),
        (errors(65000), errors(65535), "at least 535 new receive errors (the counter is full)", True),
        (errors("65535 (63.999K)"), errors("70000 (68.359K)"), "4,465 new receive errors", True),
        (CLEAN, errors(3, "SymbolErrorCounter"), "3 new symbol errors", False),
        (CLEAN, errors(52, "PortXmitDiscards"), "52 new discarded packets", False),
    ],
)
def test_what_rose_between_two_readings_is_new(signs, before, after, text, damning):
    assert signs(after, before) == [(f"{PORT} has {text}", damning)]


def test_one_reading_tells_nothing_of_when(signs):
    assert signs(errors(187)) == [(OLD, False)]


def test_old_errors_congestion_and_a_switchs_sum_are_no_signs(signs):
    assert signs(errors(187), errors(187)) == []
    assert signs(errors(9_000_000, "PortXmitWait"), CLEAN) == []
    assert signs(perfquery(LID, 255, PortRcvErrors=187), CLEAN) == []


def test_a_full_counter_hides_new_errors(signs):
    ((text, damning),) = signs(errors(255, "LinkDownedCounter"), errors(255, "LinkDownedCounter"))
    assert "255 link drops since the last reset, and its counter is full" in text and not damning


@pytest.mark.parametrize(
    "before",
    [
        ibqueryerrors(FABRIC, nodes=1),
        ibqueryerrors(FABRIC, footer=["## Suppressed: PortRcvErrors"]),
        ibqueryerrors(FABRIC, footer=["##          2 PMA query failures", "## Suppressed:"]),
        perfquery(LID, 5, PortRcvErrors=0),
        perfquery(LID, 6, "Port extended counters", PortRcvErrors=0),
        iblinkinfo(FABRIC, {PORT: up(4)}),
    ],
    ids=["one node", "suppressed", "no answer", "another port", "another counter", "no counters"],
)
def test_a_counter_that_the_first_reading_may_have_missed_is_not_new(signs, before):
    assert signs(errors(187), before) == [(OLD, False)]


def test_a_threshold_may_have_hidden_as_many(signs):
    before = ibqueryerrors(FABRIC, footer=["## Thresholds: [PortRcvErrors = 100]", "## Suppressed:"])
    assert signs(errors(187), before) == [(f"{PORT} has at least 87 new receive errors", True)]


def test_an_adapters_own_counters_belong_to_its_cable(tmp_path):
    cable = FABRIC.wiring.adapters[Port("n0007", "mlx5_1")]
    files = saved(tmp_path, "after", perfquery(cable.far_lid, 1, SymbolErrorCounter=4211))
    (sign,) = read_signs(FABRIC.wiring, files).found
    assert (sign.cable.near, sign.text) == (
        cable.near,
        "n0007 mlx5_1 has 4,211 symbol errors since the last reset",
    )


def test_a_narrow_or_slow_link_is_one_sign_whichever_end_tells(signs):
    both_ends = iblinkinfo(FABRIC, {"spine-0-0:4": up(1), PORT: up(1), "leaf-0-1:5": up(4)})
    assert signs(both_ends) == [(f"{PORT} runs at 100 Gb/s (1x100), not 400", True)]
    assert signs(iblinkinfo(FABRIC, {PORT: up(4, 53.125)})) == [
        (f"{PORT} runs at 200 Gb/s (4x50), not 400", True)
    ]
    assert signs(iblinkinfo(FABRIC, {PORT: "      Down/ Polling"})) == [(f"{PORT} is down", False)]
    assert signs(iblinkinfo(FABRIC, {PORT: up(4)}), both_ends) == []


def test_lids_follow_iblinkinfo_where_they_have_changed(signs):
    assert signs(iblinkinfo(FABRIC, {PORT: up(4)}, lid=900) + perfquery(900, 6, PortRcvErrors=187)) == [
        (OLD, False)
    ]


def test_a_lid_that_two_subnets_have_is_not_guessed(tmp_path):
    cables = {
        end: cable._replace(lid=LID) if end.switch == "leaf-1-1" else cable
        for end, cable in FABRIC.wiring.cables.items()
    }
    files = saved(tmp_path, "after", CLEAN, perfquery(LID, 6, PortRcvErrors=187))
    found, (remark,) = read_signs(replace(FABRIC.wiring, cables=cables), files)
    assert not found and f"LID {LID}" in remark


def test_a_terminals_copy_reads_like_the_clean_file(tmp_path):
    text = f"$ sudo ibqueryerrors\nibwarn: [7] no answer\n{errors(187)}$ ".replace("\n", " \r\n")
    (tmp_path / "pasted").write_text(text, encoding="utf-16")
    assert [sign.text for sign in read_signs(FABRIC.wiring, [tmp_path / "pasted"]).found] == [OLD]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no output of ibqueryerrors"),
        (errors(187).partition("187]\n\n")[2], "counts 1 ports with errors, and the file lists 0"),
        ('Data Counters for 0x1 "leaf"', "without --counters"),
        (errors(187).partition("##")[0], "ends before its summary"),
        (errors(187).replace("6: [PortRcvErrors == 187]", "6: [PortRcvErrors ==\n187]"), ":3: cannot read"),
        (iblinkinfo(FABRIC, {PORT: up(1)}).replace("Active", "\nActive"), ":2: cannot read"),
        (perfquery(LID, 6, PortRcvErrors="1,870"), ":4: cannot read"),
        (perfquery(4000, 6, PortRcvErrors=1), "no port there is in the run's"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(signs, text, words):
    with pytest.raises(InputError, match=words):
        signs(text)
