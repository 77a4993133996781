"""What a trial of a hunt asks. The words are its `purpose`, by which later rounds know it."""

ALONE = "each node alone"
GPU_PAIR = "GPUs in pairs"
GAUGE = "the links' rate"
LINK = "each NIC"
WITHOUT_GDR = "slow NICs without GDR"
SURVEY = "across leaves"
RETRACE = "slow routes again"
LOAD = "uplinks under load"
SPREAD = "all nodes, leaves interleaved"
GROUPED = "all nodes, leaf by leaf"
SMALLER = "fewer nodes"
RINGS = (SPREAD, GROUPED, SMALLER)
