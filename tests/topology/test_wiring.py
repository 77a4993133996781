"""An inventory with the saved output of ibnetdiscover, and with forwarding tables."""

import gzip
import re
from collections import Counter
from pathlib import Path

import pytest

from orchestrator.config.loading import load_inventory
from orchestrator.errors import InputError
from orchestrator.topology import Port, SwitchPort, Topology
from orchestrator.topology.wiring import checked_wiring
from tests.builders import write
from tests.hunt.rehearsal import fat_tree, host

TREE = fat_tree(units_per_pod=2, cores=2)
CABLES, ROUTES = (gzip.decompress(Path(path).read_bytes()).decode() for path in TREE.fabric.files.values())
NODES = {"hosts": "n[0001-0016]", "gpus": 8, "nics": ["mlx5_0", "mlx5_1"]}
FAR = Port("n0016", "mlx5_0")


@pytest.fixture
def load(tmp_path):
    def loaded(cables=CABLES, routes=ROUTES, adapters=None, nodes=NODES, **keys):
        for key, text in {"ibnetdiscover": cables, "routes": routes, "adapters": adapters}.items():
            if text is not None:
                (tmp_path / key).write_bytes(text if isinstance(text, bytes) else text.encode())
                keys[key] = key
        return load_inventory(write(tmp_path / "c.yaml", {"nodes": [nodes], "fabric": keys}))

    return loaded


def all_routes(inventory):
    topology = Topology(inventory)
    return {
        (leaf, port): topology.route(leaf, port) for leaf in topology.switches for port in topology.leaf_of
    }


def table_of(switch):
    return re.search(rf"Unicast [^\n]*\({switch}\):\n.*?dumped \n", ROUTES, re.DOTALL)[0]


def with_entry(switch, port):
    """The tables, with another out port for FAR at one switch."""
    table = table_of(switch)
    return ROUTES.replace(table, re.sub(rf"\d{{3}}(?= .*'{FAR}')", f"{port:03}", table))


def test_the_file_takes_the_place_of_leaves():
    topology = Topology(TREE)
    leaf = topology.switches["leaf-1-1"]
    assert (leaf.uplinks, leaf.size, leaf.shared) == (4, 4, False)
    assert leaf.ports == tuple(Port(host(number), "mlx5_1") for number in range(5, 9))
    assert str(topology.plugged_into[Port("n0007", "mlx5_1")]) == "leaf-1-1:3"
    assert topology.peer[SwitchPort("leaf-1-1", 5)] == ("spine-0-0", 7)
    assert Topology(TREE.only(TREE.hosts[1:])).switches["leaf-0-0"].shared


def test_a_route_is_what_the_tables_say():
    topology, switch, expected = Topology(TREE), "leaf-0-0", []
    while switch != "leaf-3-0":
        expected.append((switch, int(re.search(rf" (\d+) .*'{FAR}'", table_of(switch))[1])))
        switch = topology.peer[expected[-1]].switch
    assert (len(expected), topology.route("leaf-0-0", FAR)) == (4, tuple(expected))
    assert topology.route("leaf-3-0", FAR) == ()


@pytest.mark.parametrize("hosts", [16, 9, 1])
def test_tiers_come_from_the_cables_whichever_nodes_take_part(load, hosts):
    unmanaged = re.sub(r"(leaf|spine|core)-[\d-]+", "Quantum-2 Mellanox Technologies", CABLES)
    topology = Topology(load(unmanaged).only(TREE.hosts[:hosts]))
    assert Counter(topology.tier.values()) == {1: 8, 2: 4, 3: 2}
    assert [len(set(level.values())) for level in topology.levels] == [2] * (hosts > 8)


@pytest.mark.parametrize("switch", ["spine-0-0", "core-0"])
def test_a_server_makes_no_leaf_of_a_spine_or_core_and_an_empty_leaf_stays_one(load, switch):
    server = '[40]\t"H-77"[1](78) \t\t# "ufm mlx5_0" lid 99 4xNDR\n'
    cables = re.sub(rf'Switch.*"{switch}".*\n', lambda heading: heading[0] + server, CABLES)
    cables = re.sub(r'\[\d\]\t"H.*"n000[1-4] mlx5_1.*\n', "", cables)
    assert Topology(load(cables, None)).tier == Topology(TREE).tier


def test_only_other_hosts_adapters_make_a_leaf_shared(load):
    def shared(*lines):
        heading = re.search(r'Switch.*"leaf-0-0".*\n', CABLES)[0]
        leaf = Topology(load(CABLES.replace(heading, heading + "".join(lines)))).switches["leaf-0-0"]
        return leaf.shared, leaf.uplinks

    adapter = '[{0}]\t"H-{0}"[1]({0}) \t\t# "{1}" lid 1{0} 4xNDR\n'.format
    loop = '[{}]\t"S-0200000000010010"[{}]\t\t# "leaf-0-0" lid 1 4xNDR\n'.format
    sharp, storage = adapter(20, "Mellanox Technologies Aggregation Node"), adapter(21, "n0001 mlx5_9")
    assert shared(sharp, storage, loop(30, 31), loop(31, 30)) == (False, 4)
    assert shared(adapter(22, "other mlx5_0")) == (True, 4)


def test_levels_by_hand_are_those_from_the_cables(load):
    leaves = [
        {"name": f"leaf-{unit}-{rail}", "hosts": TREE.hosts[4 * unit :][:4], "nics": [f"mlx5_{rail}"]}
        for unit in range(4)
        for rail in range(2)
    ]
    pods = [
        {"name": f"spine-{pod}-0", "children": f"leaf-[{2 * pod}-{2 * pod + 1}]-[0-1]"} for pod in range(2)
    ]
    by_hand = Topology(load(None, None, leaves=leaves, switches=pods))
    assert by_hand.levels == Topology(TREE).levels != []
    spans = [by_hand.level_spanned(TREE.hosts[:count]) for count in (4, 5, 9)]
    assert spans == [None, "leaf", "pod"]
    assert Topology(fat_tree()).levels == []


def as_opensm_lfts(text):
    text = re.sub(r"  Lid .*\n.*\n", "", text).replace(" valid", "")
    return re.sub(r": \((.*)\)\n", r"# \1\n", text)


def as_ibdiagnet(text):
    heading = r"osm_ucast_mgr_dump_ucast_routes: Switch \1\nPLFT_NUM: 0\nLID    : Port : Hops : Optimal"
    text = re.sub(r"Unicast.* guid (\w+).*\n.*\n.*", heading, text)
    text = re.sub(r"\d+ valid.*", "0x0100 : UNREACHABLE\n", text)
    return "# made by ibdiagnet\n" + re.sub(r"(0x\w{4}) (\d{3}) .*", r"\1 : \2  : 00   : yes", text)


@pytest.mark.parametrize(
    "saved",
    [
        as_opensm_lfts,
        as_ibdiagnet,
        lambda text: text + text,
        lambda text: ("$ dump_fts\nibwarn: a warning\n" + text).replace("\n", "\r\n").encode("utf-16"),
        lambda text: re.sub(r"(?m)^", "    ", text).rstrip(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_every_dump_of_the_tables_gives_the_same_routes(load, saved):
    assert all_routes(load(routes=saved(ROUTES))) == all_routes(TREE)


def core_on_the_way():
    return Topology(TREE).route("leaf-0-0", FAR)[2].switch


@pytest.mark.parametrize(
    ("routes", "words"),
    [
        (
            lambda: ROUTES[: ROUTES.index("0x0020")],
            r"routes:34: the table that starts on line 1 is cut short",
        ),
        (lambda: ROUTES[: ROUTES.index("0x0020") + 8], r"routes:35: cannot read '0x0020 0'"),
        (lambda: ROUTES.replace(table_of("core-1"), ""), "no table for core-1"),
        (lambda: gzip.compress(ROUTES.encode())[:-200], "compressed file is cut short"),
        (lambda: re.sub(r"0x0020.*\n", "", ROUTES), "routes:49: the table has 45 of its 46 entries"),
        (
            lambda: re.sub(r"\nosm_ucast.*10020", "", as_ibdiagnet(ROUTES)),
            "routes:55: this LID is out of order",
        ),
        (lambda: as_ibdiagnet(ROUTES).replace("NUM: 0", "NUM: 1"), "routes:3: a switch with several tables"),
        (lambda: ROUTES + with_entry("leaf-0-0", 255), "a second table for switch 0x0200000000010010"),
        (lambda: with_entry("leaf-1-0", 255), f"routes:101: leaf-1-0 has no entry for {FAR}"),
        (
            lambda: with_entry("leaf-1-0", 9),
            f"leaf-1-0 sends traffic for {FAR} to port 9, which has no cable",
        ),
        (lambda: with_entry("leaf-3-0", 1), "to port 1, which leads to 'n0013 mlx5_0'"),
        (
            lambda: with_entry(core_on_the_way(), 1),
            rf"on a loop that traffic for {FAR} never leaves: .*core-\d:1",
        ),
        (lambda: ROUTES.replace("102d1", "X").replace("102e1", "102d1"), f"{FAR} has LID 46 here, and 45"),
        (lambda: CABLES, "no forwarding table"),
    ],
)
def test_tables_that_cannot_be_followed_are_refused_with_the_place(load, routes, words):
    with pytest.raises(InputError, match=words):
        Topology(load(routes=routes()))


def test_a_broken_route_to_a_node_that_takes_no_part_does_no_harm(load):
    inventory = load(routes=with_entry("leaf-1-0", 255)).only(TREE.hosts[:15])
    assert all_routes(inventory).items() < all_routes(TREE).items()


def test_cables_that_are_cut_short_are_refused(load):
    with pytest.raises(InputError, match=r"leads to core-1:\d+, but .* the file is cut short"):
        Topology(load(CABLES[: CABLES.index('Switch\t16 "S-02000000000100e0"')]))


LABELLED = CABLES.replace("mlx5_0", "HCA-1").replace("mlx5_1", "HCA-3")
NAMELESS = re.sub(r"n\d{4} mlx5_\d", "MT4129 ConnectX7   Mellanox Technologies", CABLES)


def test_labels_need_their_devices(load):
    with pytest.raises(InputError, match=r"n\[0001-0016\]. The file has only labels: HCA-1, HCA-3. Give"):
        checked_wiring(load(LABELLED))
    assert all_routes(load(LABELLED, nic_names={"HCA-1": "mlx5_0", "HCA-3": "mlx5_1"})) == all_routes(TREE)


def test_adapters_without_names_are_known_by_their_guids(load):
    with pytest.raises(InputError, match="does not bear the host's name"):
        checked_wiring(load(NAMELESS))
    listed = "".join(
        f"{cable.far_guid:#x} {port}\n" for port, cable in Topology(TREE).wiring.adapters.items()
    )
    assert all_routes(load(NAMELESS, adapters=listed)) == all_routes(TREE)
    swapped = CABLES.replace("n0001", "x").replace("n0016", "n0001").replace('"x ', '"n0016 ')
    inventory = load(swapped, adapters=listed).only(TREE.hosts[:15])
    assert Topology(inventory).plugged_into.items() < Topology(TREE).plugged_into.items()
    with pytest.raises(InputError, match="adapters:33: line 1 has the same GUID or NIC"):
        Topology(load(adapters=listed + "0x99 n0001 mlx5_0"))


@pytest.mark.parametrize(
    ("line", "why"), [("", "The link was down"), (r"\1 lid 0 4xNDR\n", "The link was not active")]
)
def test_a_nic_that_the_file_lacks_is_off_the_map_and_is_told(load, line, why):
    wiring = checked_wiring(load(re.sub(rf'(\[4\].*"{FAR}") lid.*\n', line, CABLES)))
    assert (len(wiring.adapters), FAR in wiring.adapters) == (31, False)
    assert [
        gap.startswith(f"no cable is known for {FAR.nic} of {FAR.host}. {why}") for gap in wiring.gaps
    ] == [True]


def two_subnets():
    """One for each rail, with the same LIDs."""
    paths = fat_tree(nics=1).fabric.files.values()
    texts = [gzip.decompress(Path(path).read_bytes()).decode() for path in paths]
    return [text + text.replace("2000000000", "3000000000").replace("mlx5_0", "mlx5_1") for text in texts]


def test_rails_may_be_subnets_of_their_own(load):
    cables, routes = two_subnets()
    topology = Topology(load(cables, routes))
    for nic in NODES["nics"]:
        assert len(topology.route(topology.leaf_of[Port("n0001", nic)], Port("n0016", nic))) == 2
    crossed = cables.replace("n0002 mlx5_0", "x").replace("n0002 mlx5_1", "n0002 mlx5_0")
    with pytest.raises(InputError, match=r"no cables join n0001 mlx5_0 at .* to n0002 mlx5_0"):
        Topology(load(crossed, routes))


LEAF = {"name": "a", "hosts": "n0001"}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cables": None}, "fabric.routes 'routes': needs `ibnetdiscover`"),
        ({"leaves": [LEAF]}, "fabric.leaves: `ibnetdiscover` takes its place"),
        ({"cables": None, "routes": None, "ibnetdiscover": "absent"}, "fabric.ibnetdiscover: no file"),
        ({"nic_names": {"mlx5_0": "HCA-1"}}, "name each label and device once"),
        ({"cables": None, "routes": None, "switches": [{"name": "s", "children": "b"}]}, "b not among"),
        ({"cables": None, "routes": None, "switches": [{"name": "s", "children": "s"}]}, "s is below itself"),
    ],
)
def test_keys_that_do_not_go_together(load, keys, words):
    with pytest.raises(InputError, match=words):
        load(**keys)


def test_a_file_is_read_once_until_it_changes(load):
    first, port = load(), SwitchPort("leaf-0-0", 5)
    assert Topology(first).wiring.cables[port] is Topology(first.only(TREE.hosts[:2])).wiring.cables[port]
    assert Topology(load(CABLES.replace("4xNDR", "4xFDR10"))).wiring.cables[port].gbps == 40
