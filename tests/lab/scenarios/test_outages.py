"""Faults of another host, or of the way to it."""
import json
import time
from pathlib import Path

import pytest

import rig
from support import CMWATCH, ROOT, wait_for
from verdicts import Verdicts, analyzed, assert_faults_replay
from whole_host import CONNECTIONS, PEER, attach_nvme, connect, disconnect, nvme_detach, watching
from witness import Witness, wall

pytestmark = [pytest.mark.together, pytest.mark.lengthy]


@pytest.mark.matrix_only
def test_replies_that_are_lost_one_way(peer, agent, spawn, port, faults):
    far_agent = peer.spawn(CMWATCH, "agent", "--state-dir", "/tmp/state", "--listen", "127.0.0.1:10987")
    server = peer.spawn(PEER, "serve", rig.PEER_ADDRESS, port)
    verdicts = Verdicts(watching(agent))
    wait_for(lambda: 'cmwatch_coverage{signal="connections"} 2' in
             peer.run("busybox", "wget", "-qO-", "http://127.0.0.1:10987/metrics", status=None), 120, far_agent.output)
    server.wait_for_output("listening")
    disconnect(connect(spawn, port, 1, rig.PEER_ADDRESS))

    # In the switch, where neither host's adapter can know of it. ARP goes on working.
    rig.run("tc", "qdisc", "add", "dev", "cable", "ingress")
    faults.callback(rig.run, "tc", "qdisc", "delete", "dev", "cable", "ingress")
    rig.run("tc", "filter", "add", "dev", "cable", "ingress", "protocol", "ip", "u32", "match", "ip", "dport", 4791,
            "0xffff", "action", "drop")
    client = spawn(PEER, "connect", rig.PEER_ADDRESS, port)
    verdicts.expect("peer_or_path", "silent", [client.owner()], peer=rig.PEER_ADDRESS)  # all that one host can say
    far_agent.wait_for_output("peer_or_path")
    assert server.output().count("CONNECT_REQUEST") == 2
    rig.run("tc", "filter", "delete", "dev", "cable", "ingress")
    assert client.wait(60) == 0
    verdicts.assert_over()
    assert_faults_replay(agent)

    far_agent.signal("TERM")
    assert far_agent.wait() == 0
    peer.run("cp", "-r", "/tmp/state/traces", peer.shared / "one-way")
    both = analyzed(agent.state / "traces", peer.shared / "one-way")["faults"]
    print(far_agent.output(), json.dumps(both, indent=1))
    (fault,) = both
    assert (fault["blame"], fault["cause"]) == ("path", "one_way_loss") and fault["end"] is not None
    assert "from lab-b to lab." in fault["summary"]


@pytest.mark.matrix_only
def test_a_storage_server_loses_power_and_returns(peer, agent, port, faults):
    def start_target():
        peer.run(ROOT / "tests/lab/scenarios/nvme-target", rig.PEER_ADDRESS, port)

    def controller_is(state):
        return [path.read_text() for path in Path("/sys/class/nvme").glob("*/state")] == [f"{state}\n"]

    start_target()
    verdicts = Verdicts(watching(agent))
    rig.run("modprobe", "nvme-rdma")
    faults.callback(nvme_detach)
    # A busy host can be slow to learn that a neighbour is gone, so the reconnect is made to get as far as a request.
    rig.ip(f"neighbour replace {rig.PEER_ADDRESS} lladdr 02:00:00:00:00:02 dev {rig.NETDEV} nud permanent")
    faults.callback(rig.ip, f"neighbour delete {rig.PEER_ADDRESS} dev {rig.NETDEV}")
    assert attach_nvme(rig.PEER_ADDRESS, port, "keep_alive_tmo=5", "reconnect_delay=2")
    queues = len(rig.cm_ids("CONNECT"))
    assert queues >= 2
    agent.expect(CONNECTIONS, "state", {"established": queues})

    with Witness("ib_cma/icm_send_req") as witness:
        peer.power_off()
        cut = time.time()
        reconnect = wall(wait_for(witness.records, 120)[0].time)
    # Until its target listens. Before that it would rightly be blamed for having no listener.
    rig.ip("link set cable down")
    faults.callback(rig.ip, "link set cable up")
    peer.power_on(wait=False)
    verdicts.expect("peer_or_path", "silent", ["nvme_rdma (kernel) nvme0"], by=reconnect + 2 * 4.8, device=rig.DEVICE,
                    peer=rig.PEER_ADDRESS)
    agent.expect("rdma_cm_connections_lost_total", "device peer", {(rig.DEVICE, rig.PEER_ADDRESS): queues})
    peer.power_on()
    start_target()
    rig.ip("link set cable up")
    wait_for(lambda: controller_is("live"), 120)
    back = time.time()
    verdicts.assert_over()

    nvme_detach()
    agent.expect(CONNECTIONS, "state", {})
    verdicts.assert_over()
    (fault,) = assert_faults_replay(agent)
    assert cut - 1 <= fault["begin"] <= reconnect + 1 < fault["end"] <= back
