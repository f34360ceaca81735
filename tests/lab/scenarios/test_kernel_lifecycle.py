"""Kernel consumers, and what comes and goes: devices, modules, the agent and the probe itself."""
import json
import os
import re
import signal

import pytest

import rig
from support import CMWATCH, cmwatch, wait_for
from verdicts import Verdicts
from whole_host import (CONNECTIONS, CONNECTS, DISCONNECTS, PROBE_SOCKET, assert_replays, connect, disconnect,
                        established, nfs_mount, nvme_detach, nvme_target, probe_pid, serve, watching)

pytestmark = pytest.mark.kernel_dependent
REMOVALS = "rdma_cm_device_removals_total"


def owned_by(module):
    return [line for line in rig.cm_ids("CONNECT") if f"[{module}]" in line]


def left_in_tracefs():
    probes = [line for line in (rig.TRACEFS / "kprobe_events").read_text().splitlines() if "cmwatch" in line]
    return probes + list(rig.TRACEFS.glob("instances/cmwatch*"))


def test_nvme_and_nfs(agent, spawn, new_port, device, tmp_path):
    def named():
        rows = json.loads(cmwatch("connections", "--state-dir", agent.state, "--format", "json").stdout)["connections"]
        return {(row["process"], row["workload"]) for row in rows if row["workload"]}

    watching(agent)
    nvme_port = new_port()
    with nvme_target(tmp_path, nvme_port) as attach:
        assert not attach(new_port())
        assert attach(nvme_port)
        queues = len(owned_by("nvme_rdma"))
        assert queues >= 2
        rejected = {(rig.DEVICE, "active", "rejected"): 1}
        agent.expect(CONNECTS, "device side outcome", established(queues) | rejected)
        (finding,) = wait_for(lambda: agent.findings("rejected"))
        assert (finding["process"], finding["cause"]) == ("nvme_rdma", "invalid_service_id")
        verdicts = Verdicts(agent)
        nvme_detach()
        # The host does not wait for the answer to its disconnect, so some of its ids end as destroyed.
        agent.expect(DISCONNECTS, "device", {rig.DEVICE: 2 * queues})

        assert attach(nvme_port)
        with nfs_mount(spawn, tmp_path, new_port()) as mounted:
            (mounted / "file").write_text("over RDMA")
            assert len(owned_by("rpcrdma")) == 2
            wait_for(lambda: named() == {("nvme_rdma", "nvme0"), ("rpcrdma", f"nfs:{mounted}")}, 60, describe=named)
            agent.expect(CONNECTS, "device side outcome", established(2 * queues + 1) | rejected)
            assert agent.metrics().by("rdma_cm_inline_negotiations_total", "device") == {rig.DEVICE: 1}
            agent.expect(CONNECTIONS, "state", {"established": 2 * queues + 2, "listening": len(rig.cm_ids("LISTEN"))})
            assert verdicts.opened() == [] and agent.metrics()("rdma_cm_connections_lost_total") == 0
            device.remove()
            agent.expect(REMOVALS, "device", {rig.DEVICE: 1})
            agent.wait_until(lambda metrics: metrics(DISCONNECTS) == 4 * queues + 2)
            agent.expect(CONNECTIONS, "state", {})
    assert len(agent.findings("device_removed")) == 1
    assert_replays(agent)


def test_a_late_agent_a_held_removal_and_a_module_reload(start_agent, spawn, new_port, device):
    port = new_port()
    server = serve(spawn, port)
    staying, leaving = connect(spawn, port, 3), connect(spawn, port, 2)
    wait_for(lambda: server.output().count("ESTABLISHED") == 5)
    agent = watching(start_agent())
    agent.expect(CONNECTIONS, "device state", {(rig.DEVICE, "established"): 10, (rig.DEVICE, "listening"): 1})
    disconnect(leaving)
    agent.expect(DISCONNECTS, "device outcome", {(rig.DEVICE, "clean"): 4})

    removal = device.begin_removal()
    waits_for_users = rig.KERNEL != "newest"  # whose Soft-RoCE takes the device from them, as adapters do
    if waits_for_users:
        (held,) = wait_for(lambda: agent.findings("removal_held"), describe=agent.log)
        assert f"plain_peer[{server.pid}]" in held["reason"] and f"plain_peer[{staying.pid}]" in held["reason"]
        assert held["reason"].count("[") == 2
    else:
        assert removal.wait(60) == 0
        wait_for(lambda: agent.findings("device_removed"), describe=agent.log)
    for process in server, staying:
        process.kill()
        process.wait(60)
    assert removal.wait(60) == 0
    assert agent.metrics()(DISCONNECTS) == 10
    assert agent.metrics().by(CONNECTS, "outcome") == {}

    rig.run("modprobe", "-r", "-a", "nvmet_rdma", "nvme_rdma", "rpcrdma", "rdma_ucm", "rdma_cm", "ib_cm")
    assert not os.path.exists("/sys/module/ib_cm")
    agent.wait_until(lambda metrics: metrics("cmwatch_source_up", source="tracefs") == 0)
    device.restore()
    watching(agent).wait_until(lambda metrics: metrics("cmwatch_coverage", signal="destroy_timeouts") == 2)
    port = new_port()
    serve(spawn, port)
    disconnect(connect(spawn, port, 2))
    agent.expect(CONNECTS, "device side outcome", established(2))
    metrics = agent.expect("rdma_cm_qp_events_total", "device", {rig.DEVICE: 4})
    assert metrics.by(REMOVALS, "device") == {rig.DEVICE: 1}
    assert metrics("cmwatch_source_gaps_total", source="tracefs") >= 1
    assert len(agent.findings("removal_held")) == waits_for_users
    assert_replays(agent)


@pytest.mark.matrix_only
def test_a_killed_probe_is_a_gap_and_is_replaced(agent, spawn, port, kernel_timeouts):
    watching(agent)
    serve(spawn, port)
    first = connect(spawn, port, 2)
    agent.expect(CONNECTS, "device side outcome", established(2))
    os.kill(probe_pid(), signal.SIGKILL)
    agent.expect("cmwatch_source_gaps_total", "source", {"tracefs": 1})
    watching(agent).expect(CONNECTIONS, "state", {"established": 4, "listening": 1})

    disconnect(first)
    disconnect(connect(spawn, port, 1))
    agent.expect(CONNECTS, "device side outcome", established(3))
    agent.expect(DISCONNECTS, "outcome", {"clean": 6})
    assert_replays(agent)
    wait_for(lambda: not left_in_tracefs(), describe=left_in_tracefs)
    assert kernel_timeouts() == 0  # another tracer's kprobe has survived both starts and the stop


@pytest.mark.matrix_only
def test_a_probe_of_its_own_bridges_a_restart_and_counts_its_overruns(start_agent, spawn, new_port, tmp_path):
    config = tmp_path / "probe.json"
    config.write_text(json.dumps({"kernel": {"buffer_kib": 64}}))
    probe = spawn(CMWATCH, "kernel-probe", "--config", config)
    wait_for(PROBE_SOCKET.exists, describe=probe.output)
    agent = watching(start_agent())
    port = new_port()
    serve(spawn, port)
    connect(spawn, port, 2)
    agent.expect(CONNECTS, "device side outcome", established(2))

    agent.stop()
    connect(spawn, port, 3)
    watching(agent.start()).expect(CONNECTIONS, "state", {"established": 10, "listening": 1})
    agent.expect(CONNECTS, "device side outcome", established(3))

    connect(spawn, port, 1)
    agent.expect(CONNECTS, "device side outcome", established(4))
    agent.process.kill()
    agent.process.wait()
    metrics = watching(agent.start()).expect(CONNECTIONS, "state", {"established": 12, "listening": 1})
    assert metrics(CONNECTS) == 0

    probe.send_signal(signal.SIGSTOP)
    connect(spawn, port, 200)
    stats = (path.read_text() for path in rig.TRACEFS.glob("instances/cmwatch/per_cpu/*/stats"))
    overwritten = sum(int(re.search(r"^overrun: (\d+)", text, re.M).group(1)) for text in stats)
    agent.wait_until(lambda metrics: metrics("cmwatch_source_up", source="tracefs") == 0)
    probe.send_signal(signal.SIGCONT)
    assert overwritten > 0
    agent.expect("cmwatch_events_lost_total", "source", {"tracefs": overwritten})
    agent.expect(CONNECTIONS, "state", {"established": 412, "listening": 1})

    agent.stop()
    probe.kill()
    probe.wait(60)
    assert left_in_tracefs()
    cmwatch("kernel-probe", "--cleanup")
    assert not left_in_tracefs() and not PROBE_SOCKET.exists()
