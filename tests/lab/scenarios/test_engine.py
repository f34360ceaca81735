"""The engine, `ping` and `listen`, from real CM events to metrics, log lines and the recording."""
import re
import signal
import subprocess
from collections import Counter

import pytest

import rig
from connections import (CONNECTS, DISCONNECTS, REJECTS, STUCK, TIMEOUTS, both_authorities, established,
                         recorded_events, select)
from rig import ADDRESS, ADDRESS6, DEAD_PEER, DEVICE, NO_SUCH_HOST
from support import BUILD, CMWATCH, cmwatch, wait_for
from whole_host import assert_traced_run_replays

ENGINE_USER = rig.PROGRAMS / "engine_user"


def listen(spawn, port, *host):
    server = spawn(CMWATCH, "listen", *host, "--port", port)
    server.wait_for_output("listening on")
    return server


@both_authorities
def test_each_outcome_counts_once(start_agent, flags, spawn, new_port):
    agent = start_agent(*flags)
    echo, unused, refusing = new_port(), new_port(), new_port()
    dead = spawn(CMWATCH, "ping", DEAD_PEER, "--port", echo, "--cm-retries", 0)
    server = listen(spawn, echo)

    assert "5 established, 5 replied, 0 failed" in cmwatch("ping", ADDRESS, "--port", echo, "--count", 5).stdout
    assert f"-> [{ADDRESS6}]:{echo} on {DEVICE}: addr" in cmwatch("ping", ADDRESS6, "--port", echo).stdout
    assert "invalid_service_id (8)" in cmwatch("ping", ADDRESS, "--port", unused, status=1).stdout
    assert "no answer to ARP" in cmwatch("ping", NO_SUCH_HOST, "--timeout", "500ms", status=1).stdout
    rig.run(ENGINE_USER, "refusal", ADDRESS, refusing)
    rig.run(ENGINE_USER, "qp-event", ADDRESS, new_port())
    assert dead.wait(60) == 1
    assert "no answer within the retry budget" in dead.output()
    assert float(re.search(r"1 failed, in (\S+) s", dead.output()).group(1)) < 10
    server.send_signal(signal.SIGTERM)
    # Each connection's greeting, and a full packet on the first connection of each of the two runs.
    assert server.wait(30) == 0 and "accepted 6 connections, echoed 8 messages" in server.output()

    agent.expect(CONNECTS, "side outcome", {
        **established(7), ("active", "rejected"): 2, ("passive", "rejected"): 1, ("active", "addr_error"): 1,
        ("active", "abandoned"): 1})
    agent.expect(REJECTS, "side reason", {
        ("active", "invalid_service_id"): 1, ("active", "consumer_defined"): 1, ("passive", "consumer_defined"): 1})
    agent.expect(DISCONNECTS, "device outcome", {(DEVICE, "clean"): 14})
    agent.expect("rdma_cm_qp_events_total", "device event", {(DEVICE, "sq_drained"): 1})
    agent.expect("rdma_cm_connect_duration_seconds_count", "phase", {"addr": 10, "route": 10, "handshake": 14})
    agent.expect("rdma_cm_connections", "state", {})
    assert_traced_run_replays(agent)

    rejects = {(line["cause"], line["destination"], line["device"], line["process"])
               for line in agent.findings("rejected")}
    assert {("invalid_service_id", f"{ADDRESS}:{unused}", DEVICE, "cmwatch"),
            ("consumer_defined", f"{ADDRESS}:{refusing}", DEVICE, "engine_user")} <= rejects
    assert [line["destination"] for line in agent.findings("addr_error")] == [f"{NO_SUCH_HOST}:7471"]
    assert [(line["destination"], line["pid"]) for line in agent.findings("abandoned")] == [
        (f"{DEAD_PEER}:{echo}", dead.pid)]

    events = recorded_events(agent.state / "traces")
    assert Counter(select(events, "connect", "side", "outcome", "status")) == {
        ("active", "established", "0"): 7, ("passive", "established", "0"): 7, ("active", "rejected", "8"): 1,
        ("active", "rejected", "28"): 1, ("passive", "rejected", "28"): 1, ("active", "addr_error", "-110"): 1,
        ("active", "abandoned", "-110"): 1}
    assert len(select(events, "connect_begin", "side")) == 19
    assert select(events, "disconnect", "outcome", "device") == [("clean", DEVICE)] * 14
    assert select(events, "qp_event", "event", "device") == [("sq_drained", DEVICE)]
    assert select(events, "destroy_begin", "pid", "id") == select(events, "destroy_end", "pid", "id")


@both_authorities
@pytest.mark.matrix_only
def test_library_features_and_stock_peers(start_agent, flags, spawn, new_port):
    agent = start_agent(*flags)
    rejects_before = rig.cm_counter("rx_msgs", "rej")
    for scenario in "messages", "foreign-private-data", "stale", "threads":
        rig.run(ENGINE_USER, scenario, ADDRESS, new_port())

    stock, ours = new_port(), new_port()
    server = spawn("rdma_server", "-s", ADDRESS, "-p", stock)
    listen(spawn, ours, ADDRESS)
    rig.wait_for_listener(stock)
    assert "1 established, 1 replied" in cmwatch("ping", ADDRESS, "--port", stock).stdout
    assert server.wait(30) == 0
    assert "end 0" in rig.run("rdma_client", "-s", ADDRESS, "-p", ours)

    # Both ends of 1 + 1 + 2 + 64 connections, and one end of three more. Only the kernel sees their other ends:
    # the raw client in "stale", rdma_client and rdma_server.
    active, passive = (69, 70) if flags else (71, 71)
    # One retry is enough, even where a QP's number is given out again at once, as by 5.10's Soft-RoCE.
    assert rig.cm_counter("rx_msgs", "rej") - rejects_before == 1
    agent.expect(CONNECTS, "side outcome", {
        ("active", "established"): active, ("passive", "established"): passive, ("active", "rejected"): 1})
    agent.expect(REJECTS, "side reason", {("active", "stale_conn"): 1})
    assert_traced_run_replays(agent)
    sizes = Counter(select(recorded_events(agent.state / "traces"), "inline_thresh", "inline_send", "inline_recv"))
    assert sizes == {("8192", "2048"): 1, ("2048", "8192"): 1, ("1024", "1024"): 4, ("4096", "4096"): 132}
    assert not any(b"top secret" in file.read_bytes() for file in agent.state.glob("traces/**/*") if file.is_file())


@both_authorities
@pytest.mark.matrix_only
def test_device_removal_and_return(start_agent, flags, spawn, device, new_port):
    agent = start_agent(*flags)
    port = new_port()
    server = listen(spawn, port, ADDRESS)
    user = spawn(ENGINE_USER, "removal", ADDRESS, new_port(), stdin=subprocess.PIPE)
    user.wait_for_output("connected")

    device.remove()  # completes only if both processes, which go on running, let go of the device
    device.restore()
    user.stdin.close()
    assert user.wait(60) == 0, user.output()
    wait_for(lambda: server.output().count("listening on") == 2, describe=server.output)
    cmwatch("ping", ADDRESS, "--port", port)

    # Both ends were on the device, and the first to be destroyed may have disconnected the other in time.
    endings = agent.wait_until(lambda metrics: metrics(DISCONNECTS) == 6).by(DISCONNECTS, "outcome")
    assert endings in ({"device_removed": 2, "clean": 4}, {"device_removed": 1, "clean": 5})
    agent.expect(CONNECTS, "side outcome", established(3))
    agent.expect("rdma_cm_device_removals_total", "device", {DEVICE: 1})
    assert_traced_run_replays(agent)
    assert [line["device"] for line in agent.findings("device_removed")] == [DEVICE]
    told = select(recorded_events(agent.state / "traces"), "remove", "device")
    assert told in ([(DEVICE,)] * 3, [(DEVICE,)] * 2)  # the listener, and one end or both


@both_authorities
def test_destroy_timeout_storm(start_agent, flags, spawn, plug, port, kernel_timeouts):
    agent = start_agent(*flags)
    plug.insert()
    # By its deadline, each request has a retransmission in the stalled queue.
    ping = spawn(CMWATCH, "ping", DEAD_PEER, "--port", port, "--count", 80, "--parallel", 80, "--cm-retries", 1)
    ping.wait_for_output("80 failed")  # the event loop is not held up
    wait_for(lambda: kernel_timeouts() == 80, describe=kernel_timeouts)
    agent.expect(STUCK, "device cause", {(DEVICE, "kernel"): 80})
    wait_for(lambda: ping.output().count("(it was req_sent)") == 80, describe=ping.output)
    plug.release()
    assert ping.wait(60) == 1

    agent.expect(STUCK, "cause", {})
    agent.expect(TIMEOUTS, "device cause", {(DEVICE, "kernel"): kernel_timeouts()})
    agent.expect(CONNECTS, "side outcome", {("active", "abandoned"): 80})
    # The kernel tells of all that. The program's own last events come through LTTng, seconds later in a busy guest.
    agent.wait_until(lambda metrics: metrics("rdma_cm_call_duration_seconds_count", call="destroy_id") == 80)
    assert_traced_run_replays(agent)
    printed = agent.findings("destroy_timeout")
    suppressed = sum(line["count"] for line in agent.findings("suppressed") if line["of"] == "destroy_timeout")
    assert len(printed) <= 20 and len(printed) + suppressed == 80
    assert {(line["destination"], line["pid"]) for line in printed} == {(f"{DEAD_PEER}:{port}", ping.pid)}
    events = recorded_events(agent.state / "traces")
    assert select(events, "destroy_timeout", "state", "cause") == [("req_sent", "kernel")] * 80


@pytest.mark.any_device
def test_the_example_moves_a_message():
    assert rig.run(BUILD / "probes/engine/hello", ADDRESS) == f"received hello on {DEVICE}\n"


def test_names_and_bad_addresses(spawn, port, tmp_path):
    listen(spawn, port)
    hosts = tmp_path / "hosts"
    hosts.write_text(f"{ADDRESS} storage\n")
    with_hosts = ["unshare", "-m", "sh", "-c", f'mount --bind {hosts} /etc/hosts && exec "$@"', "sh", CMWATCH]
    assert f"-> {ADDRESS}:{port} on {DEVICE}" in rig.run(*with_hosts, "ping", "storage", "--port", port)
    assert "cannot resolve" in cmwatch("ping", "not a name", status=2).stderr
    assert "Address already in use" in cmwatch("listen", "--port", port, status=1).stderr
    assert "no RDMA device has that address" in cmwatch("listen", NO_SUCH_HOST, status=1).stderr
