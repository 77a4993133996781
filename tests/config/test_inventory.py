import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.config import hostlist
from orchestrator.config.inventory import Inventory
from orchestrator.config.loading import load_inventory, load_suite
from orchestrator.errors import InputError
from orchestrator.topology import Port, Topology
from tests.builders import ROOT, cluster, inventory, write

CLEAN = """\
name: atlas
launcher:
  kind: slurm
  time: "30:00"
nccl_tests: /opt/nccl tests
env: {NCCL_IB_DISABLE: 0, APP_VERSION: "2.20"}
nodes:
  - hosts: gpu[01-03]
    gpu: H100-SXM
    gpus: 8
    nics: [mlx5_0, mlx5_1]
    nic_gbps: 400
fabric:
  adaptive_routing: true
  leaves:
    - name: a
      hosts: gpu[01-03]
"""


def load(tmp_path, text):
    path = tmp_path / "cluster.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_inventory(path)


def mistakes(tmp_path, text):
    with pytest.raises(InputError) as caught:
        load(tmp_path, text)
    return str(caught.value).replace(f"{tmp_path}/", "")


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ('"30:00"', "30:00"),
        ('"2.20"', "2.20"),
        ("H100-SXM", "h100-sxm"),
        ("H100-SXM", "NVIDIA H100 80GB HBM3"),
        ("true", "yes"),
        ("true", "On"),
        ("DISABLE: 0", "DISABLE: false"),
        ("kind: slurm", "kind: Slurm"),
        ("gpu[01-03]", "[gpu01, gpu02, gpu03]"),
        ("gpu[01-03]", "gpu01, gpu[02-03]"),
        ("gpu[01-03]", "gpu[01, 02,03]"),
        ("[mlx5_0, mlx5_1]", "mlx5_0,mlx5_1"),
        ("\n", "\r\n"),
        ("name: atlas", "\ufeff---\nname: atlas\nengine:"),
    ],
)
def test_a_file_as_people_type_it_reads_like_a_clean_one(tmp_path, clean, typed):
    def essence(loaded):
        kind = loaded.kinds[0]
        return loaded.launcher, loaded.env, loaded.fabric, loaded.hosts, kind.model, kind.nics

    assert essence(load(tmp_path, CLEAN.replace(clean, typed))) == essence(load(tmp_path, CLEAN))


def test_every_mistake_is_listed_at_once_with_its_line_value_and_way_out(tmp_path):
    text = CLEAN.replace("time:", "tiem:").replace("gpus: 8", "gpus: eight").replace("H100-SXM", "H100-SMX")
    assert mistakes(
        tmp_path, text.replace("      hosts: gpu[01-03]", "      hosts: gpu[01-05]")
    ).splitlines()[1:] == [
        'cluster.yaml:4: launcher.tiem: unknown key. Did you mean "time"?',
        "cluster.yaml:9: nodes[0].gpu 'H100-SMX': unknown model. "
        'Did you mean "H100-SXM"? If not, describe it under `hardware`',
        "cluster.yaml:10: nodes[0].gpus 'eight': expected a whole number, without a unit",
        "cluster.yaml:17: fabric.leaves[0].hosts 'gpu[01-05]': gpu[04-05] not among the nodes. "
        "Add them there, or remove them here",
    ]


@pytest.mark.parametrize(
    ("clean", "typed", "said"),
    [
        ("gpu[01-03]", "n[1-999999999]", "limit of 100,000 nodes"),
        ("gpu[01-03]", "a[1-999]b[1-999]", "limit of 100,000 nodes"),
        ("nodes:\n", "nodes:\n" + '  - {hosts: "n[1-60000]", gpus: 8}\n' * 2, "limit of 100,000 nodes"),
        (
            "leaves:\n",
            "leaves:\n" + '    - {name: b, hosts: "n[1-90000]"}\n' * 20,
            "limit of 1,600,000 nodes",
        ),
        ("[mlx5_0, mlx5_1]", "4", "not a device name"),
        ("/opt/nccl tests", "~/nccl-tests", "full path"),
        ("kind: slurm", "template: ~nobody-here/job.j2", "launcher.template: no file"),
        ("name: atlas", "name:\u00a0atlas", "no-break spaces"),
        ("gpu[01-03]", "gpu[03-01]", "rising range"),
        ("gpu[01-03]", "gpu[01-03", "brackets"),
        ("gpu[01-03]", "-oProxyCommand=x", "not a host name"),
        ("gpu[01-03]", "a;$(b)", "not a host name"),
        ("gpu[01-03]", '"@all"', "not a host name"),
        ("gpu[01-03]", "[gpu[01-03]]", "put a hostlist in quotes"),
        ('"30:00"', "half an hour", "not a Slurm time"),
        ("kind: slurm", "kind: slurn", 'Did you mean "slurm"'),
        ("kind: slurm", "kind: local", "not for `kind: local`"),
        ("kind: slurm", 'kind: slurm\n  partition: "a\\nreboot"', "line break"),
        ("    gpus: 8", "\tgpus: 8", "not tabs"),
        ("    gpus: 8", "    gpus: 8\n    gpus: 4", "already set on line 10"),
        ("    gpus: 8\n", "", "nodes[0].gpus: missing"),
        ("gpus: 8", "gpus: 0", "needs GPUs"),
        ("mlx5_1", "mlx5_0", "twice"),
        ("H100-SXM", "H100", '"H100-SXM"'),
        ("APP_VERSION", "A B", "not a variable name"),
        ("nccl_tests: /opt/nccl tests", "engine: nccl-tests", "nccl_tests: missing"),
        ("    - name: a\n", "    - {name: b, hosts: gpu02}\n    - name: a\n", "gpu02 mlx5_1 is already on b"),
        ("    - name: a\n", "    - name: a\n      nics: [mlx5_7]\n", "mlx5_7 not among"),
    ],
)
def test_a_mistake_names_its_cause(tmp_path, clean, typed, said):
    assert said in mistakes(tmp_path, CLEAN.replace(clean, typed, 1))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("nodes: 1,2,4", "in brackets"),
        ("env: {NCCL_P2P_DISABLE: [off, on]}", "`nvlink` axis"),
        ("env: {NCCL_IB_HCA: mlx5_0}", "`nics` axis"),
        ("env: {NCCL_NET: [IB, Socket]}", "inventory's `env`"),
    ],
)
def test_a_mistake_in_a_suite_names_the_way_out(tmp_path, text, said):
    (tmp_path / "suite.yaml").write_text(text)
    with pytest.raises(InputError, match=f"suite.yaml:1: .*{said}"):
        load_suite(str(tmp_path / "suite.yaml"))


def test_files_that_are_no_inventory_are_refused(tmp_path):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    assert "limit" in mistakes(tmp_path, bomb)
    assert "limit" in mistakes(tmp_path, "[" * 50 + "]" * 50)
    assert "empty" in mistakes(tmp_path, "# nothing\n")
    assert ":2: 'Z\ufffdrich' is not UTF-8" in mistakes(tmp_path, "\nname: Zürich".encode("latin-1"))
    assert ":3: holds the control character 0x00" in mistakes(tmp_path, "# éééééé\n\n\0\n\n\n")
    assert "second YAML document" in mistakes(tmp_path, CLEAN + "---\n" + CLEAN)
    assert "expected keys and values" in mistakes(tmp_path, "gpu01 slots=8\n")


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "utf-8-sig", "utf-16"])
def test_the_encoding_of_a_comment_changes_nothing(tmp_path, encoding):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "saved.yaml").write_text(f"# Zürich\n{CLEAN}\n# café\n", encoding=encoding)
    assert load_inventory(tmp_path / "saved.yaml") == load_inventory(tmp_path / "clean.yaml")


def test_an_unknown_gpu_is_kept_without_figures_until_the_inventory_gives_them():
    nodes = [{"hosts": "a", "gpu": "Gaudi3", "gpus": 8}, {"hosts": "b", "gpu": "h100-sxm", "gpus": 8}]
    plain = Inventory(nodes=nodes)
    assert plain.kinds[0].gpu is None
    amd, hopper = Inventory(
        nodes=nodes, hardware={"gaudi3": {"nvlink_gbs": 448}, "H100-SXM": {"nvlink_gbs": 400}}
    ).kinds
    assert (amd.gpu.nvlink_gbs, hopper.gpu.nvlink_gbs, hopper.gpu.nvswitch) == (448, 400, True)


def test_gpus_share_nics_in_order():
    kind = inventory().kinds[0]
    assert [kind.nic_of(gpu)[-1] for gpu in range(8)] == list("00112233")
    assert list(kind.lanes.values()) == [0, 2, 4, 6]


def test_nodes_option_narrows_and_keeps_the_leaves(tmp_path):
    path = write(tmp_path / "c.json", cluster())
    narrowed = load_inventory(path, "gpu[04-05]")
    assert narrowed.hosts == ("gpu04", "gpu05")
    assert Topology(narrowed).leaf_of[Port("gpu05", "mlx5_0")] == "leaf2"
    with pytest.raises(InputError, match="gpu09 not in"):
        load_inventory(path, "gpu[08-09]")


def test_hostlists_keep_their_order_and_fold_for_slurm():
    assert hostlist.expand("b2,a[08-10],b1,b2") == ("b2", "a08", "a09", "a10", "b1")
    assert hostlist.fold(hostlist.expand("r[1-2]n[1-2]")) == "r1n[1-2],r2n[1-2]"
    assert hostlist.fold([]) == ""


@pytest.mark.parametrize("size", ["8G", "8g", "8GiB", "8 GB", "8192M", 8589934592])
def test_sizes_as_people_write_them(tmp_path, size):
    assert load_suite(str(write(tmp_path / "s.yaml", {"sizes": {"max": size}}))).root[0].sizes.max == 2**33


def test_a_suite_as_people_write_it(tmp_path):
    (tmp_path / "s.yaml").write_text("collectives: AllReduce\ngdr: yes\nnodes: ladder\nalgo: [ring, RING]\n")
    matrix = load_suite(str(tmp_path / "s.yaml")).root[0]
    assert (matrix.collectives, matrix.gdr, matrix.algo) == (("all_reduce",), (True,), ("Ring",))


def test_a_suites_mistakes(tmp_path):
    (tmp_path / "s.yaml").write_text("colectives: [all_reduce]\nsizes: {min: 0}\nalgo: [CollNet]\ngdr: []\n")
    with pytest.raises(InputError) as caught:
        load_suite(str(tmp_path / "s.yaml"))
    for said in (
        ':1: colectives: unknown key. Did you mean "collectives"',
        ":2: sizes.min '0'",
        ":3: algo",
        ":4: gdr",
    ):
        assert said in str(caught.value)
    with pytest.raises(InputError, match='Did you mean "standard"'):
        load_suite("standrad")


@pytest.mark.parametrize("path", sorted((ROOT / "inventories").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_samples_load_and_survive_json(path):
    loaded = load_inventory(path)
    again = type(loaded).model_validate(json.loads(loaded.model_dump_json(exclude_unset=True)))
    assert again.model_dump() == loaded.model_dump()


PIECES = [
    *"[]{}:,-#&*!|>'\"\n\t @%?",
    "<<: ",
    "&a ",
    "*a",
    "null",
    "nodes: ",
    "gpus: ",
    "- ",
    "9" * 30,
    "\0",
    "é",
    "\n  ",
]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 400), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=3
    )
)
def test_damage_to_a_file_never_ends_in_a_traceback(tmp_path_factory, edits):
    path = tmp_path_factory.getbasetemp() / "damaged.yaml"
    suite_text = (ROOT / "orchestrator/config/suites/tuning.yaml").read_text()[200:]
    for text, read in ((CLEAN, load_inventory), (suite_text, lambda path: load_suite(str(path)))):
        for start, length, piece in edits:
            text = text[:start] + piece + text[start + length :]
        path.write_text(text)
        try:
            read(path)
        except InputError as error:
            assert "damaged.yaml" in str(error)
