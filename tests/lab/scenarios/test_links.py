"""Links that go bad, and what a restart of the agent keeps."""
import json
import time

import pytest

import jobs
import rig
from support import cmwatch, wait_for
from test_qps import FAULTS, watching
from verdicts import assert_faults_replay


def check(agent, status):
    return cmwatch("check", "--state-dir", agent.state, status=status).stdout


def start_at_full_load(spawn, peer, port):
    before = jobs.port_counter("sent_pkts")
    client, job = jobs.start_stock("ib_write_bw -s 65536 -t 8 -Q 1 -u 14 -F -d rxe0 -x {gid} -p {port} -n {count}",
                                   spawn, peer, port)
    wait_for(lambda: jobs.port_counter("sent_pkts") > before + 500, describe=client.output)
    return job


@pytest.mark.lengthy
@pytest.mark.parametrize("loss", ["1%", pytest.param("5%", marks=pytest.mark.matrix_only)])
def test_loss_is_one_fault_with_its_job(agent, spawn, peer, port, faults, loss):
    watching(agent)
    job = start_at_full_load(spawn, peer, port)
    rig.run("tc", "qdisc", "add", "dev", "cable", "root", "netem", "loss", loss)
    faults.callback(rig.run, "tc", "qdisc", "delete", "dev", "cable", "root")
    began = time.monotonic()
    agent.expect(FAULTS, "cause", {"lossy": 1}, timeout=30)
    print(f"known after {time.monotonic() - began:.1f} s")
    (fault,) = agent.status()["faults"]
    assert job in json.dumps(fault["owners"]) and fault["peer"] == jobs.B
    assert check(agent, 0), "one host cannot tell whose loss it is"
    assert_faults_replay(agent)


def throttle(faults):
    rig.run("tc", "qdisc", "add", "dev", "cable", "root", "tbf", "rate", "128kbit", "burst", "4k", "limit", "40m")
    faults.callback(rig.run, "tc", "qdisc", "delete", "dev", "cable", "root")


@pytest.mark.matrix_only
@pytest.mark.only_on("6.12", "newest")
def test_a_throttled_link_is_lossy(agent, spawn, peer, port, faults):
    watching(agent)
    job = start_at_full_load(spawn, peer, port)
    timeouts = jobs.port_counter("completer_retry_err")
    throttle(faults)
    agent.expect(FAULTS, "cause", {"lossy": 1}, timeout=40)
    (fault,) = agent.status()["faults"]
    assert job in json.dumps(fault["owners"]) and "acknowledgements" in str(fault["evidence"])
    assert jobs.port_counter("completer_retry_err") > timeouts


@pytest.mark.matrix_only
@pytest.mark.only_on("5.10", "6.1")
def test_a_throttled_link_whose_qps_seldom_time_out_is_lossy_or_no_fault(agent, spawn, peer, port, faults):
    """Throttled, these kernels' Soft-RoCE may count next to no timeouts for half a minute."""
    watching(agent)
    start_at_full_load(spawn, peer, port)
    throttle(faults)
    arrived = jobs.port_counter("rcvd_pkts")
    wait_for(lambda: jobs.port_counter("rcvd_pkts") > arrived + 400, timeout=90)  # about 40 s at this rate
    assert [fault["cause"] for fault in agent.findings("fault")] in ([], ["lossy"])


def counters_at_full_load(agent, spawn, peer, port):
    """The kernel's counts of sequence errors and of packets sent, each second for 30 s."""
    watching(agent)
    start_at_full_load(spawn, peer, port)
    readings = []
    for _ in range(31):
        readings.append((jobs.port_counter("rcvd_seq_err"), jobs.port_counter("sent_pkts")))
        time.sleep(1)
    assert readings[-1][1] - readings[0][1] > 5000
    return readings


@pytest.mark.matrix_only
@pytest.mark.only_on("6.12", "newest")
def test_full_load_is_no_fault(agent, spawn, peer, port):
    counters_at_full_load(agent, spawn, peer, port)
    assert agent.findings("fault") == []


@pytest.mark.matrix_only
@pytest.mark.only_on("5.10", "6.1")
def test_full_load_is_lossy_only_if_the_kernel_counts_a_loss_of_one_in_1000(agent, spawn, peer, port):
    """These kernels' Soft-RoCE does lose about that much at this load."""
    readings = counters_at_full_load(agent, spawn, peer, port)
    has_lost = any(1000 * (last[0] - first[0]) >= last[1] - first[1] > 0 for first, last in zip(readings, readings[5:]))
    assert [fault["cause"] for fault in agent.findings("fault")] in ([], ["lossy"] * has_lost)


@pytest.mark.matrix_only
def test_flaps_are_one_fault_which_keeps_its_id_across_a_restart(start_agent, spawn, faults):
    agent = watching(start_agent(config={"incidents": {"hook": ["true"], "hook_blames": ["local_device"]}}))
    job = jobs.QpUser(spawn)
    assert job("pair", rig.ADDRESS) == 0
    faults.callback(rig.restore_link)
    for state in ["down", "up"] * 9 + ["down"]:
        rig.ip(f"link set v1 {state}")
        agent.expect("rdma_cm_port_up", "device", {rig.DEVICE: 1} if state == "up" else {})
    print(agent.log())
    (fault,) = agent.status()["faults"]
    assert (fault["cause"], list(fault["owners"])) == ("flapping", [job.owner]) and "down and up" in check(agent, 2)
    assert agent.metrics()(FAULTS, cause="flapping") == 1 and len(agent.log().splitlines()) < 20
    agent.stop()
    assert len(list((agent.state / "incidents").iterdir())) == 1
    check(agent, 3)
    assert [each["id"] for each in watching(agent.start()).status()["faults"]] == [fault["id"]]
