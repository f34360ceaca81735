"""Why a job died, and which node drains, under real Slurm and Open MPI. The scenarios share one cluster, in order."""
import signal
import time

import pytest

import rig
from cluster import A, B, Cluster, metrics_of
from conftest import open_directory
from peer import Peer
from support import CMWATCH, cmwatch, wait_for

pytestmark = [pytest.mark.together, pytest.mark.lengthy, pytest.mark.spoils_guest, pytest.mark.matrix_only]
HEALTH_CHECKS = 41 if rig.KERNEL == "5.10" else 13  # seconds for two of them, at become-node's interval


@pytest.fixture(scope="module")
def cluster():
    with open_directory() as directory:
        yield Cluster(Peer(), directory)


@pytest.fixture
def job(cluster):
    job = cluster.start_job()
    yield job
    job.end()


def assert_none_drains(cluster):
    time.sleep(HEALTH_CHECKS)
    assert cluster.drained() == {}


def assert_all_clear(report):
    assert (report["conclusion"]["hosts_seen"], report["conclusion"]["drain"], report["faults"]) == (2, [], [])


def test_a_job_that_ends_well(cluster):
    job = cluster.start_job(steps=8)
    assert job.srun.wait(60) == 0
    assert_all_clear(job.explained("no_rdma_fault"))


def test_a_rank_that_is_stopped_in_a_job_that_is_then_cancelled(cluster, job):
    cluster.peer.run("kill", "-STOP", job.pid_on_b)
    time.sleep(8)  # longer than a QP's retries
    conclusion = job.explained("application")["conclusion"]
    assert ([each["host"] for each in conclusion["culprits"]], conclusion["drain"]) == ([B], [])
    job.end()
    assert_all_clear(job.explained("no_rdma_fault"))


@pytest.mark.parametrize("command, words", [
    ("kill -KILL {}", "SIGKILL"),
    ("kill -SEGV {}", "SIGSEGV"),
    ("echo 1000 >/proc/{}/oom_score_adj; echo f >/proc/sysrq-trigger", "OOM killer"),
], ids=["killed", "segfaults", "out of memory"])
def test_a_rank_that_dies(cluster, job, command, words):
    cluster.peer.run("sh", "-c", command.format(job.pid_on_b))
    assert_none_drains(cluster)
    job.end()
    report = job.explained("application")
    conclusion = report["conclusion"]
    assert [(each["host"], each["pid"]) for each in conclusion["culprits"]] == [(B, job.pid_on_b)]
    assert words in conclusion["summary"] and conclusion["drain"] == [] and "PFC" not in str(report["faults"])
    assert metrics_of(B)("rdma_cm_process_deaths_total") > 0


@pytest.mark.parametrize("directions", [["ingress", "egress"], ["ingress"]], ids=["both ways", "one way"])
def test_a_path_that_is_cut(cluster, job, faults, directions):
    rig.run("tc", "qdisc", "add", "dev", "cable", "clsact")
    faults.callback(rig.run, "tc", "qdisc", "delete", "dev", "cable", "clsact")
    for direction in directions:
        rig.run("tc", "filter", "add", "dev", "cable", direction, "protocol", "ip", "u32", "match", "ip", "dport", 4791,
                "0xffff", "action", "drop")
    assert_none_drains(cluster)
    job.end()
    report = job.explained("rdma_fault", lambda report: report["faults"][0]["blame"] == "path")
    assert (report["conclusion"]["drain"], report["conclusion"]["culprits"]) == ([], [])


def test_a_stopped_agent_is_no_clearance_and_like_a_mistyped_address_drains_nothing(cluster, job):
    cluster.far_agent.signal("TERM")
    assert cluster.far_agent.wait() == 0
    rig.run("rping", "-c", "-a", rig.NO_SUCH_HOST, status=None)
    assert_none_drains(cluster)
    job.end()
    conclusion = job.explained("unknown")["conclusion"]
    assert conclusion["blind"] == [B] and B in conclusion["summary"]
    cluster.start_agent_on_b()


def set_link_of_b(cluster, state):
    cluster.peer.run("ip", "link", "set", "v1", state)


def test_a_dead_link_drains_its_node_alone(cluster, job):
    set_link_of_b(cluster, "down")
    assert wait_for(cluster.drained, describe=cluster.logs)[B].startswith("cmwatch:rxe0 down")
    job.end()
    conclusion = job.explained("rdma_fault")["conclusion"]
    assert [(each["host"], each["device"]) for each in conclusion["culprits"]] == [(B, rig.DEVICE)]
    assert conclusion["drain"] == list(cluster.drained()) == [B]
    assert cmwatch("check").stdout.startswith("RDMA OK")
    set_link_of_b(cluster, "up")


def test_the_node_returns_by_itself(cluster):
    wait_for(lambda: not cluster.drained(), 120, cluster.logs)


def test_a_host_that_loses_power(cluster, job):
    job.srun.send_signal(signal.SIGSTOP)  # of a job that is ending, Slurm lists only the hosts that have not ended it
    cluster.peer.power_off()
    assert_none_drains(cluster)
    wait_for(lambda: cluster.nodes()[B][0].endswith("*"), 120, cluster.nodes)  # a silent agent alone is no proof
    conclusion = job.explained("rdma_fault")["conclusion"]
    assert conclusion["blind"] == [B] and "the scheduler lost it too" in conclusion["summary"]
    assert conclusion["drain"] == []  # Slurm knows only its management address, so the failed one is a guess
    job.srun.send_signal(signal.SIGCONT)
    for state in "DOWN", "RESUME":  # or the job stays on it, completing
        rig.run("scontrol", "update", f"NodeName={B}", f"State={state}", "Reason=no power")
    cluster.start_b()
    conclusion = job.explained("rdma_fault")["conclusion"]
    assert [each["host"] for each in conclusion["culprits"]] == [B] and "rebooted" in conclusion["summary"]
    assert conclusion["drain"] == [B]


def test_a_flapping_link_drains_its_node_and_an_administrators_drain_stays(cluster, job):
    job.end()  # a port matters once it has been used, and B's history did not outlast its power
    rig.run("scontrol", "update", f"NodeName={A}", "State=DRAIN", "Reason=new fans")
    for outage in range(1, 5):
        for state, up in ("down", 0), ("up", 1):
            set_link_of_b(cluster, state)
            wait_for(lambda: metrics_of(B)("rdma_cm_port_up") == up)
    wait_for(lambda: "flaps" in cluster.drained().get(B, ""), describe=cluster.logs)
    rig.ip("link set v1 down")
    time.sleep(HEALTH_CHECKS)
    assert cmwatch("check", status=2) and cluster.drained()[A] == "new fans"
    rig.restore_link()
    assert metrics_of(B)("rdma_cm_faults_total", cause="flapping") == 1


def test_the_node_that_flapped_returns_once_its_repair_is_accepted(cluster):
    cluster.peer.run(CMWATCH, "accept", rig.DEVICE)
    wait_for(lambda: cluster.drained() == {A: "new fans"}, 120, cluster.logs)
