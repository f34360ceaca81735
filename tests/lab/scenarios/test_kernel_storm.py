"""Processes that hang in the kernel while they exit, where no user-space probe runs."""
import json
import re
import time

import pytest

import rig
from support import cmwatch, wait_for
from verdicts import Verdicts, assert_faults_replay, logged_at
from whole_host import assert_no_loss, assert_replays, watching
from witness import DestroyClock, Witness, wall

PROCESSES = 14
TIMEOUTS = "rdma_cm_destroy_timeouts_total"
STUCK = "rdma_cm_destroys_stuck"


def release(plug, clients):
    plug.release()
    for client in clients:
        client.wait(90)


def stall_began(sends):
    """When the first message was posted that has not completed. They complete in order."""
    posts = sends.records("ib_mad_ib_send_mad", "ib_mad_send_done_resend")
    return wall(posts[len(sends.records("ib_mad_send_done_handler"))].time)


@pytest.fixture
def destroys():
    with DestroyClock() as clock:
        yield clock


@pytest.fixture
def kernel_calls():
    with rig.KprobeCounter("cm_destroy_id_wait_timeout") as counter:
        yield counter


@pytest.mark.lengthy
@pytest.mark.kernel_dependent
@pytest.mark.parametrize("seconds", [22, pytest.param(182, marks=pytest.mark.matrix_only)])
def test_a_storm_is_counted_exactly_and_is_one_incident(start_agent, spawn, port, plug, kernel_timeouts, destroys,
                                                        tmp_path, record_property, seconds):
    hook_runs = tmp_path / "hook-runs"
    hook_runs.touch()
    hook_runs.chmod(0o666)
    agent = watching(start_agent(config={"incidents": {"hook": ["sh", "-c", 'id -u >>"$0"', str(hook_runs)]}}))
    verdicts, quiet_lines = Verdicts(agent), agent.log().count("\n")
    with Witness("ib_mad/ib_mad_ib_send_mad", "ib_mad/ib_mad_send_done_resend",
                 "ib_mad/ib_mad_send_done_handler") as sends:
        clients = plug.hang_destroys(spawn, port, PROCESSES)
        stall = stall_began(sends)

    deadline = time.monotonic() + 60
    while not kernel_timeouts():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    first_timeout = time.monotonic()
    wait_for(lambda: re.search(rf"^{TIMEOUTS}{{.*}} [1-9]", agent.get("/metrics"), re.M))
    delay = time.monotonic() - first_timeout
    record_property("storm_seconds_until_on_metrics", round(delay, 3))

    def all_hang():
        waiting = destroys.waiting()
        last = max(waiting.values(), default=0)
        return last if set(waiting) == {client.pid for client in clients} and time.monotonic() >= last + 11 else None

    last_entry = wait_for(all_hang, describe=destroys.waiting)
    first_entry = min(destroys.waiting().values())
    expected = {(client.owner(), f"{rig.DEAD_PEER}:{port}", rig.DEVICE) for client in clients}
    samples = 0
    while samples == 0 or time.monotonic() < last_entry + seconds:
        stuck = agent.status()["stuck"]
        assert {(f"{one['process']}[{one['pid']}]", one["destination"], one["device"]) for one in stuck} == expected
        assert agent.metrics().by(STUCK, "device", "cause") == {(rig.DEVICE, "kernel"): PROCESSES}
        if samples == 0:
            # 5.10's tracepoints of posts are unsafe to enable, so there the first evidence is a failed connect.
            fault = verdicts.expect("local_device", "sends_stuck", device=rig.DEVICE,
                                    by=None if rig.KERNEL == "5.10" else stall + 3)
            assert set(fault["owners"]) == {client.owner() for client in clients}
            assert rig.DEVICE in cmwatch("check", "--state-dir", agent.state, status=None).stdout
        samples += 1
        time.sleep(2)
    record_property("storm_samples", samples)
    if rig.KERNEL != "newest":  # only the kernel's own timeout names the state
        assert {one["prior_state"] for one in stuck} == {"req_sent"}
    wait_for(lambda: kernel_timeouts() >= 2 * PROCESSES)
    assert agent.findings("incident_end") == []
    release(plug, clients)

    # Well inside the 25 s after which silence alone would end them: it is the return probe that does.
    agent.expect(STUCK, "device", {}, timeout=10)
    metrics = agent.expect(TIMEOUTS, "device cause", {(rig.DEVICE, "kernel"): kernel_timeouts()})
    record_property("storm_timeouts", kernel_timeouts())
    assert metrics("cmwatch_coverage", signal="destroy_timeouts") == 2
    assert_no_loss(metrics)
    if rig.KERNEL == "newest":  # where no timer of the kernel's marks the tenth second
        assert logged_at(agent.findings("destroy_timeout")[0]) <= wall(first_entry) + 11
    else:
        assert delay < 1

    end = wait_for(lambda: agent.findings("incident_end"), describe=agent.log)
    assert [each["reason"].split(" over ")[0] for each in end] == [f"{kernel_timeouts()} timeouts on {PROCESSES} ids"]
    (bundle,) = (agent.state / "incidents").iterdir()
    assert "cm_destroy_id" in json.dumps(json.loads((bundle / "incident.json").read_text())["stuck"])
    if rig.KERNEL != "newest":
        assert "timed out. state 2 -> 0" in (bundle / "kernel-messages.txt").read_text()
    (hook_user,) = hook_runs.read_text().split()
    assert hook_user != "0"
    verdicts.assert_over()
    record_property("storm_log_lines", agent.log().count("\n") - quiet_lines)
    if seconds < 60:  # a fault that lasts longer gets summaries too
        assert agent.log().count("\n") - quiet_lines <= 12
    assert_replays(agent)
    (fault,) = assert_faults_replay(agent)
    assert fault["effects"]["destroy_timeout"] == kernel_timeouts()


def test_without_the_kprobe_the_kernel_log_gives_a_lower_bound(start_agent, spawn, port, plug, kernel_calls,
                                                               record_property):
    def logged():
        log = rig.run("dmesg")
        suppressed = re.findall(r"cm_destroy_id_wait_timeout: (\d+) callbacks suppressed", log)
        return log.count("timed out. state") + sum(map(int, suppressed))

    before = logged()
    agent = watching(start_agent(config={"kernel": {"kprobes": False}}))
    clients = plug.hang_destroys(spawn, port, PROCESSES)
    rig.run("sysctl", "kernel.hung_task_warnings=2", "kernel.hung_task_timeout_secs=3")
    try:
        wait_for(lambda: kernel_calls() >= PROCESSES and len(agent.findings("hung_task")) == 2, 120, agent.log)
    finally:
        rig.run("sysctl", "kernel.hung_task_timeout_secs=120")
    release(plug, clients)
    assert {each["pid"] for each in agent.findings("hung_task")} < {client.pid for client in clients}

    metrics = agent.expect(TIMEOUTS, "cause", {"kernel": logged() - before})
    record_property("storm_timeouts_in_log", f"{metrics(TIMEOUTS):.0f} of {kernel_calls()}")
    assert metrics("cmwatch_coverage", signal="destroy_timeouts") == 1
    assert metrics("cmwatch_source_up", source="kprobe") == 0
    assert "lower bound" in agent.findings("destroy_timeout")[0]["reason"]
    assert_replays(agent)
