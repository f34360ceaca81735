"""Unmodified programs, counted from the kernel. They share one agent, whose dead peer takes 78 to 98 s to time out."""
import functools
import subprocess

import pytest

import rig
import whole_host
from support import cmwatch, wait_for
from whole_host import CONNECTS, DISCONNECTS, PEER, assert_replays, connect, disconnect, serve

pytestmark = [pytest.mark.together, pytest.mark.lengthy]
DEAD_PEER_CLIENTS = 3
adds = functools.partial(whole_host.adds, ignored="unreachable")  # the dead peer's timeouts


@pytest.fixture(scope="module")
def agent(shared_agent):
    return shared_agent


@pytest.fixture(scope="module", autouse=True)
def dead_peer_clients(agent):
    clients = [subprocess.Popen([PEER, "connect", rig.DEAD_PEER, "7471"], stdout=subprocess.PIPE, text=True)
               for _ in range(DEAD_PEER_CLIENTS)]
    wait_for(lambda: len(agent.status()["pending"]) == DEAD_PEER_CLIENTS, describe=agent.status)
    yield clients
    for client in clients:
        client.kill()
        client.communicate()


@pytest.mark.kernel_dependent
def test_status_names_who_waits_for_whom(agent, dead_peer_clients):
    pending = {(one["pid"], one["process"], one["destination"], one["device"]) for one in agent.status()["pending"]}
    assert pending == {(client.pid, "plain_peer", f"{rig.DEAD_PEER}:7471", rig.DEVICE) for client in dead_peer_clients}


@pytest.mark.kernel_dependent
def test_doctor_finds_nothing_to_mend_and_a_second_probe_is_refused(agent):
    report = cmwatch("doctor", "--config", agent.directory / "config.json").stdout
    verdicts = {line[6:23].strip(): line[:5].strip() for line in report.splitlines()}
    for subject in ("RDMA devices", "RDMA netlink", "CM counters", "tracefs", "kprobe", "kmsg", "destroy timeouts"):
        assert verdicts[subject] == "ok", report
    assert "another kernel probe is running" in cmwatch("kernel-probe", status=1).stderr
    assert "another kernel probe is running" in cmwatch("kernel-probe", "--cleanup", status=1).stderr


@pytest.mark.kernel_dependent
def test_qp_events_name_their_device(agent, spawn, port):
    serve(spawn, port)
    with adds(agent, "rdma_cm_qp_events_total", "device event", {(rig.DEVICE, "sq_drained"): 3}), \
            adds(agent, DISCONNECTS, "device outcome", {(rig.DEVICE, "clean"): 6}):
        client = connect(spawn, port, 3)
        disconnect(client)
    assert client.output().count("async: send queue drained") == 3


@pytest.mark.kernel_dependent
def test_nobody_listens(agent, port):
    with adds(agent, "rdma_cm_no_listener_total", "device", {rig.DEVICE: 1}), \
            adds(agent, "rdma_cm_rejects_total", "side reason", {("active", "invalid_service_id"): 1}):
        assert "REJECTED 8" in rig.run(PEER, "connect", rig.ADDRESS, port, status=1)
    assert wait_for(lambda: agent.findings("rejected"))[-1]["process"] == "plain_peer"


@pytest.mark.kernel_dependent
def test_a_full_backlog_names_the_listener(agent, spawn, port):
    requests = rig.cm_counter("rx_msgs", "req") - rig.cm_counter("rx_duplicates", "req")
    server = serve(spawn, port, "deaf")
    # One request fills the backlog. Each other one is dropped, and so is each of its retransmissions.
    with adds(agent, CONNECTS, "side outcome", {("active", "abandoned"): 3, ("passive", "rejected"): 1}):
        clients = [spawn(PEER, "connect", rig.ADDRESS, port) for _ in range(3)]
        agent.wait_until(lambda metrics: metrics("rdma_cm_listen_drops_total") >= 4)
        for process in (*clients, server):
            process.kill()
            process.wait(60)
    dropped = rig.cm_counter("rx_msgs", "req") - rig.cm_counter("rx_duplicates", "req") - requests - 1
    agent.expect("rdma_cm_listen_drops_total", "device", {rig.DEVICE: dropped})
    assert {(each["pid"], each["process"]) for each in agent.findings("listen_drop")} == {(server.pid, "plain_peer")}


@pytest.mark.kernel_dependent
@pytest.mark.only_on("6.1", "6.12", "newest")  # the CM has listened for such changes since Linux 6.0
def test_a_neighbour_changes_under_a_connection(agent, spawn, port):
    server = serve(spawn, port)
    client = connect(spawn, port, 1)
    server.wait_for_output("ESTABLISHED")
    try:
        rig.run("ip", "neighbour", "replace", rig.ADDRESS, "lladdr", "02:00:00:00:00:77", "dev", rig.NETDEV)
        finding = wait_for(lambda: agent.findings("neighbour_changed"), describe=agent.log)[0]
    finally:
        rig.run("ip", "neighbour", "delete", rig.ADDRESS, "dev", rig.NETDEV)
    assert finding["pid"] == client.pid
    disconnect(client)
    told = client.output().count("UNREACHABLE")
    agent.expect("rdma_cm_established_unreachable_total", "device", {rig.DEVICE: told})


def test_the_dead_peer_is_unreachable_and_the_recording_agrees(agent, dead_peer_clients):
    for client in dead_peer_clients:
        assert client.wait(150) == 1
        assert "UNREACHABLE -110" in client.stdout.read()
    metrics = agent.wait_until(lambda metrics: metrics(CONNECTS, outcome="unreachable") == DEAD_PEER_CLIENTS)
    assert metrics("rdma_cm_peer_failures_total", device=rig.DEVICE, peer=rig.DEAD_PEER) == DEAD_PEER_CLIENTS
    (fault,) = [fault for fault in agent.status()["faults"] if fault["blame"] == "peer_or_path"]
    assert set(fault["owners"]) == {f"plain_peer[{client.pid}]" for client in dead_peer_clients}
    assert fault["effects"]["unreachable"] == DEAD_PEER_CLIENTS
    # 5.10 does not show that the requests left, so there the peer is only suspected.
    down = [] if rig.KERNEL == "5.10" else [f"{rig.DEAD_PEER}:7471"]
    assert [each["destination"] for each in agent.findings("peer_down")] == down
    assert [fault["peer"] for fault in agent.findings("fault") if fault["blame"] == "peer_or_path"] == [rig.DEAD_PEER]
    assert_replays(agent)
