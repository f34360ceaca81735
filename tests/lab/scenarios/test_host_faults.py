"""Faults of the host that need a kernel of their own: the CM's destroy timeouts are counted through all of them."""
import subprocess

import pytest

import rig
from support import Agent, Metrics, wait_for

REJECTS = "rdma_cm_rejects_total"


@pytest.mark.matrix_only
def test_a_step_of_the_wall_clock_loses_nothing(start_agent, port):
    agent = start_agent("--no-kernel")
    for turn, step in enumerate(["-1 hour", "+1 hour"], 1):
        rig.run("date", "--set", step)
        rig.run(agent.command[0], "ping", rig.ADDRESS, "--port", port, status=1)
        metrics = agent.expect(REJECTS, "reason", {"invalid_service_id": turn})
    assert metrics("cmwatch_source_gaps_total") == 0
    assert agent.replay()(REJECTS) == 2


@pytest.mark.matrix_only
def test_timeouts_count_on_a_full_disk_after_a_corrupt_checkpoint(tmp_path, spawn, port, plug, kernel_timeouts):
    agent = Agent(tmp_path / "agent")
    agent.state.mkdir()
    rig.run("mount", "-t", "tmpfs", "-o", "size=8m", "small", agent.state)
    try:
        (agent.state / "run").mkdir()
        (agent.state / "run/checkpoint-kernel.json").write_text("\0\0\0")
        with agent:
            subprocess.run(["dd", "if=/dev/zero", f"of={agent.state}/filler", "bs=1M", "status=none"], check=False)
            clients = plug.hang_destroys(spawn, port, processes=4)
            metrics = agent.expect("rdma_cm_destroys_stuck", "device", {rig.DEVICE: len(clients)})
            assert metrics("cmwatch_source_up", source="lttng") == 0
            assert metrics("cmwatch_source_gaps_total", source="tracefs") == 1
            plug.release()
            agent.expect("rdma_cm_destroys_stuck", "device", {})
            agent.wait_until(lambda metrics: metrics("rdma_cm_destroy_timeouts_total") == kernel_timeouts())
    finally:
        rig.run("umount", "--lazy", agent.state)


@pytest.mark.matrix_only
def test_timeouts_count_while_the_disk_hangs(tmp_path, spawn, port, plug, kernel_timeouts):
    disk = tmp_path / "agent/state"
    agent = Agent(disk.parent, config={"textfile": str(disk / "cmwatch.prom")})
    disk.mkdir()
    rig.run("modprobe", "--all", "loop", "ext4", "crc32c_generic", status=None)  # newer kernels lack the last
    rig.run("mkfs.ext4", "-qF", tmp_path / "image", "32M")
    rig.run("mount", "-o", "loop", tmp_path / "image", disk)
    disk.chmod(0o777)
    try:
        with agent:
            wait_for((disk / "cmwatch.prom").exists)
            rig.run("fsfreeze", "--freeze", disk)
            try:
                clients = plug.hang_destroys(spawn, port, processes=4)
                agent.expect("rdma_cm_destroys_stuck", "device", {rig.DEVICE: len(clients)})
                plug.release()
                agent.expect("rdma_cm_destroys_stuck", "device", {})
                agent.wait_until(lambda metrics: metrics("rdma_cm_destroy_timeouts_total") == kernel_timeouts())
                assert agent.get("/healthz")
            finally:
                rig.run("fsfreeze", "--unfreeze", disk)
            wait_for(lambda: Metrics((disk / "cmwatch.prom").read_text())("rdma_cm_destroy_timeouts_total") ==
                     kernel_timeouts() > 0)
            agent.wait_until(lambda metrics: metrics("cmwatch_source_up", source="lttng") == 1)
    finally:
        rig.run("umount", "--lazy", disk)


@pytest.mark.matrix_only
def test_timeouts_count_past_a_corrupt_chunk(agent, spawn, new_port, plug, kernel_timeouts):
    agent.stop()
    rig.run(agent.command[0], "ping", rig.ADDRESS, "--port", new_port(), status=1)
    agent.corrupt_unread_chunk()
    agent.start()
    clients = plug.hang_destroys(spawn, new_port(), processes=4)
    metrics = agent.expect("rdma_cm_destroys_stuck", "device", {rig.DEVICE: len(clients)})
    assert metrics("cmwatch_source_gaps_total", source="lttng") > 0
    assert list((agent.state / "run/quarantine").iterdir())
    plug.release()
    agent.expect("rdma_cm_destroys_stuck", "device", {})
    agent.wait_until(lambda metrics: metrics("rdma_cm_destroy_timeouts_total") == kernel_timeouts())
