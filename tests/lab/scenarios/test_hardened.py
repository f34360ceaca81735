"""Hosts whose settings forbid a signal, or keep one that is armed from firing."""
import re
import subprocess
from pathlib import Path

import pytest

import rig
from jobs import QpUser
from support import CMWATCH, cmwatch, wait_for
from test_qps import connections, watching
from test_real_hosts import AS_USER, covered
from whole_host import CONNECTS, connect, disconnect, nvme_target, serve


def sees(agent, **levels):
    return agent.wait_until(lambda metrics: all(
        [value for labels, value in metrics.series("cmwatch_coverage") if labels["signal"] == signal]
        == ([] if level is None else [level]) for signal, level in levels.items()))


@pytest.mark.parametrize("switch", [
    # Linux 7.3 refuses to switch ftrace off.
    pytest.param("/proc/sys/kernel/ftrace_enabled", marks=pytest.mark.only_on("5.10", "6.1", "6.12")),
    pytest.param("/sys/kernel/debug/kprobes/enabled", marks=pytest.mark.matrix_only)])
def test_kprobes_that_do_not_fire_cover_nothing(agent, faults, switch):
    if "debug" in switch:
        faults.enter_context(covered("/sys/kernel/debug", "-t", "debugfs", "none"))
    watching(agent)
    faults.callback(Path(switch).write_text, "1")
    Path(switch).write_text("0")
    sees(agent, tracing=0, destroy_timeouts=1, kernel_signals=1, qps=1, connections=2)
    told = agent.doctor(status=0)
    assert "do not fire" in told and "a kprobe can time" not in told
    faults.callback(rig.restore_link)
    rig.ip("link set v1 down")
    agent.expect("rdma_cm_port_up", "device", {})
    assert cmwatch("check", "--state-dir", agent.state, status=None).returncode != 0
    rig.restore_link()
    Path(switch).write_text("1")
    sees(agent, tracing=None, destroy_timeouts=2, kernel_signals=2, qps=2)


@pytest.mark.matrix_only
@pytest.mark.spoils_guest
def test_a_lockdown_gives_no_zeros_and_is_named(start_agent):
    rig.run("mount", "-t", "securityfs", "none", "/sys/kernel/security")
    Path("/sys/kernel/security/lockdown").write_text("confidentiality")
    agent = start_agent()
    assert sees(agent, tracing=0).series(CONNECTS) == []
    told = agent.doctor(status=0)
    assert "lockdown=integrity" in told and "a kprobe can time" not in told and "as root" not in told


@pytest.mark.matrix_only
def test_a_clock_that_cannot_order_events_counts_none(agent, spawn, port, faults, tmp_path):
    """The guest keeps its clock, and only reads as if it had lost it."""
    watching(agent)
    (tmp_path / "source").write_text("refined-jiffies\n")
    with covered("/sys/devices/system/clocksource/clocksource0/current_clocksource", "--bind", tmp_path / "source"):
        sees(agent, tracing=0, connections=1, sends=0)
        serve(spawn, port)
        disconnect(connect(spawn, port, 3))
        assert "refined-jiffies" in agent.doctor(status=0) and agent.metrics().series(CONNECTS) == []
    sees(agent, tracing=None, connections=2)


@pytest.mark.matrix_only
def test_with_hidden_addresses_netlink_names_a_module(start_agent, port, faults, tmp_path):
    setting = Path("/proc/sys/kernel/kptr_restrict")
    faults.callback(setting.write_text, setting.read_text())
    setting.write_text("2")
    agent = watching(start_agent())
    with nvme_target(tmp_path, port) as attach:
        assert attach(port)
        wait_for(lambda: {each["process"] for each in connections(agent)} == {"nvme_rdma", "nvmet_rdma"}, 15,
                 lambda: connections(agent))
    assert "kptr_restrict" in agent.doctor(status=0)


def test_listen_asks_for_no_more_locked_memory_than_it_may_have(spawn, port):
    """RHEL 8's Soft-RoCE panics when a registration fails."""
    rig.run("sh", "-c", "chmod 666 /dev/infiniband/*")
    server = spawn("prlimit", "--memlock=65536", *AS_USER, CMWATCH, "listen", "--port", port)
    server.wait_for_output("listening")
    with rig.KprobeCounter("ib_uverbs_reg_mr") as registrations:
        spawn(rig.ODD_USER, "connect-later", rig.ADDRESS, port)
        server.wait_for_output("`ulimit -l` is 64 KiB")
        assert registrations() == 0


@pytest.mark.kernel_dependent
@pytest.mark.matrix_only
@pytest.mark.parametrize("btf", ["btf", "no_btf"])
def test_a_qp_is_recorded_with_its_timeout_and_retries(start_agent, spawn, faults, btf):
    if btf == "no_btf":
        faults.enter_context(covered("/sys/kernel/btf", "-t", "tmpfs", "none"))
    agent = watching(start_agent())
    assert QpUser(spawn)("connect", rig.DEAD_PEER, 1) == 0
    agent.expect("rdma_cm_qps", "state", {"ready": 1})
    agent.stop()
    trace = subprocess.check_output(["babeltrace2", agent.state / "traces"], text=True)
    assert re.findall(r'"qp_move".* text = "\d+ \d v2 (\S+)"', trace) == ["16/2"]
