"""`cmwatch prober`, and what `cmwatch ping` shares with it, on a real CM."""
import contextlib
import itertools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead
from pathlib import Path

import pytest

import rig
from probing import Prober, get, verdict
from rig import ADDRESS, ADDRESS6, DEAD_PEER, DEVICE, NO_SUCH_HOST
from support import CMWATCH, cmwatch, wait_for

PEER = rig.PROGRAMS / "plain_peer"
PHASES = {"addr", "route", "handshake", "echo"}
SILENT = ("handshake", "no_answer", "peer_or_path")


@pytest.fixture
def start_prober(tmp_path, faults):
    numbers = itertools.count()
    with contextlib.ExitStack() as probers:
        yield lambda **keys: probers.enter_context(Prober(tmp_path / f"prober{next(numbers)}", **keys))
        faults.close()


def phases(page):
    return set(page.by("probe_rdma_duration_seconds", "phase"))


def connecting():
    return len(rig.cm_ids("CONNECT"))


@pytest.mark.threaded
def test_each_module_and_failure(start_prober, spawn, new_port):
    prober = start_prober()
    process = Path("/proc", str(prober.process.pid))
    assert (process / "comm").read_text() == "cmwatch-prober\n"
    assert "Uid:\t0" not in (process / "status").read_text()
    unused, mute, stock = new_port(), new_port(), new_port()
    spawn(PEER, "serve", ADDRESS, mute)
    spawn("rdma_server", "-s", ADDRESS, "-p", stock)

    page = prober.probe(ADDRESS)
    assert (verdict(page), phases(page)) == ("ok", PHASES)
    assert page("probe_rdma_duration_seconds") <= page("probe_duration_seconds")
    assert f"-> [{ADDRESS6}]:7471 on {DEVICE}\n" in prober.ask(ADDRESS6, source=ADDRESS6, debug="true")[1]
    page = prober.probe(f"{ADDRESS}:{unused}", module="reach")
    assert (verdict(page), phases(page)) == ("ok", PHASES - {"echo"})
    assert prober.verdict(f"{ADDRESS}:{unused}", module="connect") == ("handshake", "no_listener", "peer_application")

    rig.wait_for_listener(mute)
    rig.wait_for_listener(stock)
    assert [prober.verdict(f"{ADDRESS}:{mute}", module=module) for module in ("reach", "connect")] == ["ok", "ok"]
    assert prober.verdict(f"{ADDRESS}:{stock}") == ("echo", "wrong_reply", "peer_application")
    assert prober.verdict(ADDRESS, source=NO_SUCH_HOST) == ("addr", "no_source", "local_setup")
    assert prober.verdict("198.51.100.1") == ("addr", "no_route", "local_setup")
    expected = {DEAD_PEER: SILENT, NO_SUCH_HOST: ("addr", "no_neighbour", "peer_or_path")}
    if rig.KERNEL != "5.10":  # whose Soft-RoCE never returns from a send to this host that finds no receive posted
        expected[f"{ADDRESS}:{mute}"] = ("echo", "no_echo", "unknown")
    with ThreadPoolExecutor() as pool:
        pages = list(pool.map(lambda target: prober.probe(target, 4), expected))
    assert list(map(verdict, pages)) == list(expected.values())
    assert 3.4 < pages[0]("probe_duration_seconds") < 4 and phases(pages[0]) == {"addr", "route"}

    second = subprocess.run(prober.command, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1 and "7471: Address already in use" in second.stderr


@pytest.mark.matrix_only
def test_an_echo_shows_loss_and_still_succeeds(start_prober, peer, port, faults):
    def dropped():
        return json.loads(rig.run("tc", "-j", "-s", "qdisc", "show", "dev", "cable"))[0]["drops"]

    prober, target = start_prober(), f"{rig.PEER_ADDRESS}:{port}"
    faults.callback(peer.spawn(CMWATCH, "listen", "--port", port).signal, "TERM")
    wait_for(lambda: prober.verdict(target) == "ok")
    page = prober.probe(target, 25)
    assert (page("probe_rdma_echoes"), page("probe_rdma_late_echoes")) == (100, 0)
    rig.run("tc", "qdisc", "add", "dev", "cable", "root", "netem", "loss", "5%")
    faults.callback(rig.run, "tc", "qdisc", "delete", "dev", "cable", "root")
    pages = [prober.probe(target, 25) for _ in range(3)]
    assert [verdict(page) for page in pages] == ["ok"] * 3
    assert 0 < sum(page("probe_rdma_late_echoes") for page in pages) <= dropped()


@pytest.mark.matrix_only
def test_what_a_reach_probe_adds_to_its_targets_counters(agent, start_prober, port):
    prober = start_prober(port=0)
    agent.wait_until(lambda metrics: metrics("cmwatch_source_up", source="tracefs"))
    before = rig.cm_counter("rx_msgs", "req"), rig.cm_counter("tx_msgs", "rej")
    assert [prober.verdict(f"{ADDRESS}:{port}", module="reach") for _ in range(3)] == ["ok"] * 3
    assert (rig.cm_counter("rx_msgs", "req"), rig.cm_counter("tx_msgs", "rej")) == (before[0] + 3, before[1] + 3)
    metrics = agent.wait_until(lambda metrics: metrics("rdma_cm_no_listener_total") == 3)
    assert metrics("rdma_cm_connects_total", side="passive") == 0


@pytest.mark.threaded
def test_both_sides_are_capped_and_a_stop_ends_running_probes(start_prober, spawn, port):
    prober = start_prober(port=port, max_probes=2, max_answers=1)
    holder = spawn(PEER, "connect", ADDRESS, port, stdin=subprocess.PIPE)
    holder.wait_for_output("connected")
    assert prober.verdict(f"{ADDRESS}:{port}") == ("handshake", "busy", "peer_application")
    holder.kill_group()
    wait_for(lambda: connecting() == 0, describe=rig.cm_ids)
    assert prober.verdict(f"{ADDRESS}:{port}") == "ok"
    wait_for(lambda: connecting() == 0, describe=rig.cm_ids)

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(prober.ask, DEAD_PEER, 25) for _ in range(2)]
        wait_for(lambda: connecting() == 2, describe=rig.cm_ids)
        status, text = prober.ask(f"{ADDRESS}:{port}")
        assert status == 503 and "prober.max_probes" in text
        assert prober.metrics()("cmwatch_prober_refused_probes_total") == 1
        wait_for(lambda: prober.metrics().by("cmwatch_prober_answers_total", "outcome") == {
            "accepted": 2, "rejected": 1})
        prober.stop()
    for probe in running:  # cut short, it says nothing about its path
        assert isinstance(probe.exception(), (OSError, IncompleteRead)) or probe.result()[0] == 503


@pytest.mark.threaded
def test_it_waits_for_a_device_lets_go_of_it_and_works_when_it_returns(start_prober, device):
    device.remove()
    prober = start_prober()
    assert prober.verdict(ADDRESS) == ("addr", "no_device", "local_device")
    device.restore()
    wait_for(lambda: get(prober.url + "/readyz")[0] == 200, describe=prober.log)
    assert prober.verdict(ADDRESS) == "ok"
    wait_for(lambda: connecting() == 0, describe=rig.cm_ids)

    with ThreadPoolExecutor() as pool:
        pending = pool.submit(prober.verdict, DEAD_PEER, 25)
        wait_for(connecting)
        device.remove()  # completes only if the prober lets go
    assert pending.result() == ("handshake", "device_removed", "local_device")
    assert prober.verdict(ADDRESS)[2] in ("local_device", "local_setup")
    device.restore()
    wait_for(lambda: prober.verdict(ADDRESS) == "ok", describe=lambda: prober.ask(ADDRESS, debug="true"))


def test_a_link_that_is_down_is_not_blamed_on_the_peer(start_prober, device, faults):
    prober = start_prober()
    faults.callback(device.remove)  # Soft-RoCE's CM does not recover by itself
    faults.callback(rig.run, "ip", "link", "set", "v1", "up")
    rig.run("ip", "link", "set", "v1", "down")
    wait_for(lambda: "state UP" not in rig.run("ip", "link", "show", rig.NETDEV))
    assert prober.verdict(NO_SUCH_HOST, 1) == ("addr", "port_down", "local_device")
    assert prober.verdict(NO_SUCH_HOST, 1, source=ADDRESS) == ("addr", "port_down", "local_device")


@pytest.mark.matrix_only
@pytest.mark.only_on("6.1", "6.12", "newest")  # 5.10's Soft-RoCE runs out of its 100 address handles first
def test_stuck_sends_are_not_blamed_on_the_peer_and_a_client_that_stays_is_cut_off(start_prober, spawn, plug, port):
    prober = start_prober(port=port)
    spawn(PEER, "connect", ADDRESS, port, stdin=subprocess.PIPE).wait_for_output("connected")
    plug.insert()
    with ThreadPoolExecutor(48) as pool:  # with their retransmissions, more than Soft-RoCE completes
        assert set(pool.map(lambda _: prober.verdict(DEAD_PEER, 7), range(48))) == {SILENT}
    wait_for(lambda: prober.verdict(DEAD_PEER, 2) == ("handshake", "sends_stuck", "local_device"))
    assert prober.metrics()("cmwatch_prober_destroys_pending") > 0
    plug.release()
    wait_for(lambda: prober.verdict(DEAD_PEER, 2) == SILENT)
    wait_for(lambda: prober.metrics()("cmwatch_prober_answers_cut_off_total") == 1 and connecting() == 0)


def test_ping_takes_several_hosts_a_size_and_a_source(spawn, port):
    spawn(CMWATCH, "listen", "--port", port).wait_for_output("listening on")
    report = json.loads(cmwatch("ping", ADDRESS, DEAD_PEER, "--port", port, "--count", 2, "--parallel", 2, "--size",
                                9000, "--source", ADDRESS, "--timeout", "3s", "--format", "json", status=1).stdout)
    good, dead = report["hosts"]
    assert [good[key] for key in ("host", "source", "device", "established", "replied", "failed")] == [
        ADDRESS, ADDRESS, DEVICE, 2, 2, 0]
    assert set(good["seconds"]) == PHASES | {"reply"} and not report["interrupted"]
    assert [(each["count"], each["phase"], each["reason"], each["blame"]) for each in dead["failures"]] == [
        (2, *SILENT)]

    text = cmwatch("ping", ADDRESS, ADDRESS6, "--port", port, "--size", 1).stdout
    assert text.count(", echo ") == 2 and f"\n{ADDRESS6}: 1 established, 1 replied, 0 failed\n2 connections" in text
    assert "different IP versions" in cmwatch("ping", ADDRESS6, "--source", ADDRESS, status=2).stderr


@pytest.mark.matrix_only
def test_the_retry_budget_allows_as_many_retransmissions_as_it_says(port):
    def sent():
        return rig.cm_counter("tx_msgs", "req"), rig.cm_counter("tx_retries", "req")

    before = sent()
    assert "retry budget" in cmwatch("ping", DEAD_PEER, "--port", port, "--cm-retries", 1, status=1).stdout
    assert sent() == (before[0] + 2, before[1] + 1)
