import pytest

from orchestrator.config.inventory import Inventory
from orchestrator.errors import Stopped
from orchestrator.launchers.base import Replies
from orchestrator.launchers.roll_call import ANSWER_S, PATIENT_ANSWER_S, unanswering


class Cluster:
    """Stands for a launcher. A host answers if it is given the seconds that it needs."""

    inventory = Inventory.model_validate({"nodes": [{"hosts": "n[1-9]", "gpus": 1}]})

    def __init__(self, dead=(), needs_s=0, service_gone=False):
        self.dead, self.needs_s, self.service_gone, self.asked = dead, needs_s, service_gone, []

    def shell(self, hosts, script, timeout_s):
        self.asked.append(hosts)
        silent = {host: "no answer" for host in hosts if host in self.dead or timeout_s < self.needs_s}
        return Replies({host: "" for host in hosts if host not in silent}, silent)

    def require_service(self):
        if self.service_gone:
            raise Stopped("the job has ended")


def test_only_the_hosts_in_question_are_named_and_witnesses_are_spread_over_the_living():
    cluster = Cluster(dead={"n1", "n4"})

    assert unanswering(cluster, ["n1", "n2", "n1"], lost={"n3"}) == {"n1": "it cannot be reached: no answer"}
    assert cluster.asked == [["n1", "n2", "n4", "n6", "n8"]]


def test_a_cluster_that_is_slow_to_answer_is_asked_again():
    cluster = Cluster(dead={"n1"}, needs_s=(ANSWER_S + PATIENT_ANSWER_S) / 2)

    assert list(unanswering(cluster, ["n1", "n2"], ())) == ["n1"]


@pytest.mark.parametrize(
    ("cluster", "message"),
    [(Cluster(needs_s=1000), "no node answers"), (Cluster(dead={"n1"}, service_gone=True), "job has ended")],
)
def test_silence_that_may_be_our_own_fault_blames_no_host(cluster, message):
    with pytest.raises(Stopped, match=message):
        unanswering(cluster, ["n1"], ())
