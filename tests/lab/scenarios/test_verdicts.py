"""One fault after another under one agent: who is blamed, who is not, and when it is over."""
import subprocess
import time

import pytest

import rig
from support import CMWATCH, cmwatch, wait_for
from verdicts import Verdicts, assert_faults_replay
from whole_host import CONNECTS, DISCONNECTS, PEER, adds, connect, disconnect, established, serve, start_odd
from witness import Witness, wall
from workloads import Network, in_cgroup, in_pod, own_address

pytestmark = [pytest.mark.together, pytest.mark.lengthy]
RETRY_SECONDS = 4.8  # the least time between a request and its retry
ELSEWHERE = "198.51.100.9"


@pytest.fixture
def agent(shared_agent):
    return shared_agent


@pytest.fixture
def verdicts(agent):
    return Verdicts(agent)


def answer_at(spawn, address, port):
    serve(spawn, port, address=address)
    disconnect(connect(spawn, port, 1, address))


def first_time(witness, text=""):
    return wall(wait_for(lambda: [record for record in witness.records() if text in record.text])[0].time)


def test_a_race_and_a_killed_job_are_no_fault(agent, verdicts, spawn, new_port):
    rejected = {(rig.DEVICE, side, "rejected"): 8 for side in ("active", "passive")}
    with adds(agent, CONNECTS, "device side outcome", established(8 + 20) | rejected), \
            adds(agent, DISCONNECTS, "device", {rig.DEVICE: 2 * (8 + 20)}):
        rig.run(rig.ODD_USER, "race", rig.ADDRESS, new_port())
        port = new_port()
        for rank in serve(spawn, port), connect(spawn, port, 20):
            rank.kill()
    verdicts.assert_over()


def test_one_connect_to_a_silent_peer(agent, verdicts, spawn, port):
    with Witness("ib_cma/icm_send_req") as witness:
        client = spawn(*in_cgroup("system.slice/slurmstepd.scope/job_77/step_0/user/task_0"),
                       PEER, "connect", rig.DEAD_PEER, port)
        # 5.10 does not show whose retry left, so there the first evidence is the connect that stalls for 10 s.
        due = first_time(witness) + (12 if rig.KERNEL == "5.10" else 2 * RETRY_SECONDS)
    fault = verdicts.expect("peer_or_path", "silent", [f"plain_peer[{client.pid}] slurm:77"], by=due,
                            device=rig.DEVICE, peer=rig.DEAD_PEER)
    assert "is down" not in fault["summary"]  # silence alone does not show that
    assert agent.metrics().by("rdma_cm_peer_silent", "device", "peer") == {(rig.DEVICE, rig.DEAD_PEER): 1}
    agent.doctor(status=0)
    client.kill()
    with own_address(rig.DEAD_PEER):
        answer_at(spawn, rig.DEAD_PEER, port)
        verdicts.assert_over()
    assert agent.metrics()("rdma_cm_peer_silent") == 0


def test_leaving_while_an_address_resolves_is_no_fault(agent, verdicts, spawn, port):
    with adds(agent, CONNECTS, "side", {"active": 1}):
        client = spawn(rig.ODD_USER, "leave-while-resolving", "192.0.2.78", port)
        assert client.wait(30) == 0
    (line,) = wait_for(lambda: [line for kind in ("addr_error", "abandoned") for line in agent.findings(kind)
                                if line["pid"] == client.pid], describe=agent.log)
    assert "destroyed" in line["reason"] and "no RDMA device" not in line["message"]
    verdicts.assert_over()


def test_a_neighbour_that_does_not_resolve(agent, verdicts, spawn, port):
    with Witness("rdma_cma/cm_event_handler") as witness:
        client = spawn(*in_cgroup("system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0"),
                       "rping", "-c", "-a", rig.NO_SUCH_HOST, "-p", port)
        error = first_time(witness, "ADDR_ERROR")
    fault = verdicts.expect("peer_or_path", "no_neighbour", [f"rping[{client.pid}] slurm:s5K1KKYAYG5D00"],
                            by=error + 1, peer=rig.NO_SUCH_HOST)
    assert "no RDMA device" not in fault["summary"] + fault["next_check"]
    with own_address(rig.NO_SUCH_HOST):
        answer_at(spawn, rig.NO_SUCH_HOST, port)
        verdicts.assert_over()


def test_a_route_through_a_card_without_rdma(verdicts, spawn, port, faults):
    rig.ip("link add plain0 up type veth peer name plain1", "link set plain1 up",
           "address add 198.51.100.1/24 dev plain0",
           f"neighbour add {ELSEWHERE} lladdr 02:00:00:00:00:09 dev plain0 nud permanent")
    faults.callback(rig.ip, "link delete plain0")
    client = spawn(rig.ODD_USER, "fail-to-resolve", ELSEWHERE, port)
    client.wait_for_output("failed")
    verdicts.expect("local_setup", "no_rdma_route", [client.owner()], by=time.time() + 1, peer=ELSEWHERE)
    with own_address(ELSEWHERE):
        answer_at(spawn, ELSEWHERE, port)
        verdicts.assert_over()


def test_a_pod_without_an_rdma_device(verdicts, spawn, port):
    server = "203.0.113.9"
    with Network("pod") as network:
        network.ip("link add eth0 up type veth peer name eth1", "link set eth1 up",
                   "address add 10.244.0.5/24 dev eth0",
                   "neighbour add 10.244.0.1 lladdr 02:00:00:00:00:09 dev eth0 nud permanent",
                   "route add default via 10.244.0.1")
        client = spawn(*in_pod("training", "worker-3", "0f8fad5b-d9cb-469f-a165-70867728950e"), *network.prefix,
                       rig.ODD_USER, "fail-to-resolve", server, port)
        client.wait_for_output("failed")
        owner = f"odd_user[{client.pid}] pod:training/worker-3 netns:{network.inode}"
        verdicts.expect("local_setup", "no_rdma_route", [owner], by=time.time() + 1, peer=server)
    with own_address(server):
        answer_at(spawn, server, port)
        verdicts.assert_over()


def test_a_client_keeps_meeting_no_listener(verdicts, spawn, port):
    with Witness("rdma_cma/cm_event_handler") as witness:
        client = spawn(rig.ODD_USER, "insist", rig.ADDRESS, port)
        rejected = first_time(witness, "REJECTED")
    verdicts.expect("peer_application", "no_listener", [client.owner()], by=rejected + 10, peer=rig.ADDRESS)
    serve(spawn, port)
    assert client.wait(30) == 0
    verdicts.assert_over()


def test_a_client_keeps_being_refused(verdicts, spawn, port):
    server = start_odd(spawn, "refuse", rig.ADDRESS, port)
    server.wait_for_output("listening")
    with Witness("rdma_cma/cm_event_handler") as witness:
        client = spawn(rig.ODD_USER, "insist", rig.ADDRESS, port)
        rejected = first_time(witness, "REJECTED")
    fault = verdicts.expect("peer_application", "refused", by=rejected + 10, peer=rig.ADDRESS)
    assert set(fault["owners"]) - {server.owner()} == {client.owner()}  # both ends are on this host
    server.stdin.close()
    assert client.wait(30) == 0
    verdicts.assert_over()


def test_a_full_backlog(verdicts, spawn, port):
    server = serve(spawn, port, "deaf")
    with Witness("rdma_cma/cm_event_done") as witness:
        clients = [spawn(PEER, "connect", rig.ADDRESS, port) for _ in range(2)]
        dropped = first_time(witness, "returns -12")
        verdicts.expect("local_application", "backlog_full", [server.owner()], by=dropped + 12)
        # By its second retry, the client would have been given a silent peer.
        wait_for(lambda: sum("returns -12" in record.text for record in witness.records()) >= 3)
    for process in (*clients, server):
        process.kill()
        process.wait(60)
    answer_at(spawn, rig.ADDRESS, port)
    verdicts.assert_over()


def test_an_unacknowledged_event(verdicts, spawn, port):
    with Witness("rdma_cma/cm_id_destroy") as witness:
        client = spawn("env", "LTTNG_UST_REGISTER_TIMEOUT=-1", CMWATCH, "run", "--", rig.PROGRAMS / "cm_user",
                       "unacked", rig.ADDRESS, port, stdin=subprocess.PIPE)
        client.wait_for_output("fetched by")
        destroyed = wall(wait_for(witness.records)[-1].time)
    verdicts.expect("local_application", "unacked_event", [f"cm_user[{client.pid}]"], by=destroyed + 12)
    client.stdin.close()
    assert client.wait(30) == 0
    verdicts.assert_over()


@pytest.mark.parametrize("link", [pytest.param("v1", id="carrier lost"), pytest.param("v0", id="interface down")])
def test_the_port_goes_down(agent, verdicts, spawn, port, device, faults, link):
    client = start_odd(spawn, "connect-later", rig.DEAD_PEER, port)
    client.wait_for_output("resolved")
    faults.callback(rig.restore_link)
    with Witness(port_event=("p", "ib_dispatch_event")) as witness:
        rig.ip(f"link set {link} down")
        down = first_time(witness)
    client.stdin.close()
    verdicts.expect("local_device", "port_down", by=down + 2, device=rig.DEVICE)
    assert agent.metrics().series("rdma_cm_port_up") == [({"device": rig.DEVICE, "port": "1"}, 0)]
    client.wait_for_output("rdma_connect")
    time.sleep(max(0, down + 2 * RETRY_SECONDS - time.time()))  # long enough to take the peer for silent
    agent.wait_until(lambda metrics: metrics("rdma_cm_device_health", device=rig.DEVICE) == 2)  # once it is not brief
    assert rig.DEVICE in cmwatch("check", "--state-dir", agent.state, status=2).stdout
    client.kill()
    client.wait(60)

    # Soft-RoCE can leave the port's QP1 in error, and only a new device mends that.
    device.remove()
    rig.restore_link()
    device.restore()
    answer_at(spawn, rig.ADDRESS, port)
    verdicts.assert_over()
    assert agent.metrics().by("rdma_cm_port_up", "device") == {rig.DEVICE: 1}


def test_the_recording_gives_the_same_faults(agent):
    assert assert_faults_replay(agent)
