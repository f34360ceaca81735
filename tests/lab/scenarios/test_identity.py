"""Ids and devices that are hard to tell apart, or to keep track of, are each counted once."""
import os
import re
import signal
import time

import pytest

import rig
from support import wait_for
from verdicts import assert_faults_replay
from whole_host import (CONNECTIONS, CONNECTS, DISCONNECTS, PEER, adds, assert_replays, connect,
                        disconnect, established, probe_pid, serve, start_odd, watching)
from workloads import Network

STUCK = "rdma_cm_destroys_stuck"
GAPS = "cmwatch_source_gaps_total"


@pytest.mark.together
@pytest.mark.matrix_only
def test_ids_that_share_a_pair(shared_agent, spawn, port):
    serve(spawn, port)
    with adds(shared_agent, CONNECTS, "device side outcome", established(80)), \
            adds(shared_agent, DISCONNECTS, "outcome", {"clean": 160}):
        client = start_odd(spawn, "shared-pair", rig.ADDRESS, port)
        client.wait_for_output("connected")
        assert sum(f"src-addr {rig.ADDRESS}:1023 " in line for line in rig.cm_ids("CONNECT")) == 80
        shared_agent.expect(CONNECTIONS, "state", {"established": 160, "listening": 1})
        disconnect(client)
    assert shared_agent.findings("abandoned") == shared_agent.findings("fault") == []


@pytest.mark.together
@pytest.mark.kernel_dependent
def test_a_renamed_device(shared_agent, spawn, port):
    def requests(metrics):
        return metrics("rdma_cm_messages_received_total", message="req")

    agent = shared_agent
    serve(spawn, port)
    staying = connect(spawn, port, 2)
    before, received = agent.wait_until(lambda metrics: requests(metrics) == rig.cm_counter("rx_msgs", "req")), \
        rig.cm_counter("rx_msgs", "req")
    rig.run("rdma", "dev", "set", rig.DEVICE, "name", "storage0")
    try:
        agent.expect("rdma_cm_device_info", "device", {"storage0": 1})
        later = connect(spawn, port, 1)
        agent.expect(CONNECTIONS, "device state", {("storage0", "established"): 6, ("storage0", "listening"): 1})
        metrics = agent.wait_until(lambda metrics: requests(metrics) > received)
        assert requests(metrics) == received + 1
        for client in staying, later:
            disconnect(client)
        agent.wait_until(lambda metrics: metrics(DISCONNECTS, outcome="clean") == before(DISCONNECTS) + 6)
    finally:
        rig.run("rdma", "dev", "set", "storage0", "name", rig.DEVICE)
    metrics = agent.expect(CONNECTIONS, "device state", {(rig.DEVICE, "listening"): 1})
    assert metrics("rdma_cm_device_removals_total") == 0
    assert agent.findings("fault") == []


@pytest.mark.together
@pytest.mark.matrix_only
def test_a_listener_that_is_destroyed_as_requests_arrive_is_no_hang(shared_agent, spawn, port, record_property):
    agent = shared_agent
    with rig.KprobeCounter("cm_destroy_id_wait_timeout") as kernel_calls:
        user = start_odd(spawn, "restless-listener", rig.ADDRESS, port)
        user.wait_for_output("200 rounds")
        if rig.KERNEL == "newest":  # it waits for no time at all, and calls that a timeout
            wait_for(kernel_calls)
        disconnect(user)
        record_property("timeouts_of_the_kernel", kernel_calls())
    metrics = agent.expect(CONNECTIONS, "state", {})
    assert metrics("rdma_cm_destroy_timeouts_total") == metrics(STUCK) == metrics("cmwatch_incidents_total") == 0
    assert "local_device" not in metrics.by("rdma_cm_faults_total", "blame")
    assert agent.replay()("rdma_cm_destroy_timeouts_total") == 0


def kill_the_probe(agent):
    before = agent.metrics()(GAPS, source="tracefs")
    os.kill(probe_pid(), signal.SIGKILL)
    agent.wait_until(lambda metrics: metrics(GAPS, source="tracefs") > before and
                     metrics("cmwatch_source_up", source="tracefs"))


def overflow_the_probe(agent, port):
    def overruns():
        stats = (path.read_text() for path in rig.TRACEFS.glob("instances/cmwatch/per_cpu/*/stats"))
        return sum(int(re.search(r"^overrun: (\d+)", text, re.M).group(1)) for text in stats)

    before, probe = agent.metrics()("cmwatch_events_lost_total"), probe_pid()
    os.kill(probe, signal.SIGSTOP)
    try:
        wait_for(lambda: rig.run(rig.ODD_USER, "churn", rig.ADDRESS, port) and overruns())
    finally:
        os.kill(probe, signal.SIGCONT)
    agent.wait_until(lambda metrics: metrics("cmwatch_events_lost_total") > before)
    watching(agent)


@pytest.mark.lengthy
def test_what_was_known_survives_a_restart_and_an_overflow(start_agent, spawn, new_port, plug):
    def owners(of):
        return {f"{one['process']}[{one['pid']}]" for one in agent.status()[of]}

    agent = watching(start_agent(config={"kernel": {"buffer_kib": 64}}))
    gaps = [lambda: kill_the_probe(agent), lambda: overflow_the_probe(agent, new_port())]
    without_qps = start_odd(spawn, "without-qps", rig.ADDRESS, new_port())
    without_qps.wait_for_output("connected")
    pending = [spawn(PEER, "connect", rig.DEAD_PEER, new_port()) for _ in range(3)]
    agent.expect(CONNECTIONS, "state", {"established": 2, "connecting": 3})
    for gap in gaps:
        gap()
        agent.expect(CONNECTIONS, "state", {"established": 2, "connecting": 3})
        assert owners("pending") == {client.owner() for client in pending}
    disconnect(without_qps)
    for client in pending:
        client.kill()
    agent.expect(DISCONNECTS, "outcome", {"clean": 2})
    agent.expect(CONNECTS, "device side outcome", established(1) | {(rig.DEVICE, "active", "abandoned"): 3})

    clients = plug.hang_destroys(spawn, new_port(), processes=3)
    agent.expect(STUCK, "device", {rig.DEVICE: 3})
    for gap in gaps:
        gap()
        assert owners("stuck") == {client.owner() for client in clients}
    plug.release()
    for client in clients:
        client.wait(60)
    # Their returns are not seen: the probe that saw them enter is gone.
    metrics = agent.expect(STUCK, "device", {})
    assert metrics("cmwatch_incidents_total") == 1
    agent.expect(CONNECTIONS, "state", {})
    assert_replays(agent)


@pytest.mark.matrix_only
def test_connections_without_qps_outlast_a_restart_of_agent_and_probe(start_agent, spawn, new_port):
    agent = watching(start_agent())
    without_qps = start_odd(spawn, "without-qps", rig.ADDRESS, new_port())
    without_qps.wait_for_output("connected")
    agent.expect(CONNECTIONS, "state", {"established": 2})
    agent.stop()
    watching(agent.start())
    agent.expect(CONNECTIONS, "state", {"established": 2})
    disconnect(without_qps)
    agent.expect(DISCONNECTS, "outcome", {"clean": 2})
    agent.expect(CONNECTIONS, "state", {})


@pytest.mark.only_on("newest")  # the first whose Soft-RoCE can change its namespace
@pytest.mark.spoils_guest
@pytest.mark.kernel_dependent
def test_a_device_that_is_moved_into_a_pod(start_agent, spawn, new_port):
    address = "198.51.100.1"
    wait_for(lambda: not rig.run("rdma", "system", "set", "netns", "exclusive", status=None))  # once no other is left
    rig.ip("link add vf0 up type veth peer name vf1", "link set vf1 up")
    rig.run("rdma", "link", "add", "rxe1", "type", "rxe", "netdev", "vf0")
    agent = watching(start_agent())
    agent.expect("rdma_cm_device_info", "device", {rig.DEVICE: 1, "rxe1": 1})
    with Network("pod") as network:
        rig.ip("link add link vf0 name net1 netns pod type macvlan")
        network.ip("link set lo up", "link set net1 up", f"address add {address}/24 dev net1")
        rig.run("rdma", "dev", "set", "rxe1", "netns", "pod")
        assert "rxe1" not in rig.run("rdma", "dev") and "rxe1" in rig.run(*network.prefix, "rdma", "dev")
        # Listeners, because rdma_connect fails on a Soft-RoCE device that has been moved.
        servers = [spawn("ip", "netns", "exec", "pod", PEER, "serve", address, new_port()) for _ in range(2)]
        for server in servers:
            server.wait_for_output("listening")
        assert rig.cm_ids() == []

        agent.expect(CONNECTIONS, "device state", {("rxe1", "listening"): 2})
        for _ in range(2):  # each start of the probe brings a dump of the ids, and two absences would erase them
            kill_the_probe(agent)
            time.sleep(2)
        assert agent.metrics().by(CONNECTIONS, "device", "state") == {("rxe1", "listening"): 2}
        for server in servers:
            server.kill()
        agent.expect(CONNECTIONS, "state", {})
    wait_for(lambda: "rxe1" in rig.run("rdma", "dev"))  # the end of the pod gives it back
    metrics = agent.expect("rdma_cm_device_info", "device", {rig.DEVICE: 1, "rxe1": 1})
    assert metrics("rdma_cm_device_removals_total") == 0
    assert agent.findings("device_removed") == []
    # The move is no fault. But Soft-RoCE's QP1 may then fail to start, which is one, and the kernel says so.
    qp1_failed = re.search(r"rxe1: Couldn't .*QP1", rig.run("dmesg"))
    faults = assert_faults_replay(agent)
    assert [(fault["cause"], fault["device"]) for fault in faults] == ([("qp1_error", "rxe1")] if qp1_failed else [])
    if "GSI" not in rig.run("rdma", "resource", "show", "qp", "link", "rxe1/1"):
        assert [fault["end"] for fault in faults] == [None]
