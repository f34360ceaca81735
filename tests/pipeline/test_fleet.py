"""From a real destroy hang to a page, every panel on the same real data, and then a simulated fleet.

`pytest -s` prints the figures that docs/fleet.md records.
"""
import gzip
import json
import time
from types import SimpleNamespace

import pytest
import yaml

import simulated_fleet as fleet
from lab.guest import GUEST_ADDRESS, Guest
from monitoring import (ALERTS, DASHBOARDS, DIRECT, PANELS, RULE_FILES, free_port, impatient_rules, run_alertmanager,
                        run_prometheus)
from support import wait_for

HOST = "lab"
LISTEN = f"{GUEST_ADDRESS}:10987"
PAGE, EFFECT = "RdmaCmLocalDeviceFault", "RdmaCmDestroyTimeout"
NOTHING = None
AGENT_PANELS = [key for key in PANELS if key[0] != "mesh"]
ONLY_SIMULATED = {"Devices with failed QPs", "QPs by state", "Connected QPs", "QP failures", "Send errors"}
# A series that each panel must show, above zero, after fleet_guest.py. Label values are in the order of their names.
FAULTS = {"Faults by blame": "local_device", "Faults, and the hosts that see them": "local_device sends_stuck rxe0 lab",
          "Drain these": "sends_stuck rxe0 lab", "Rails that lose peers": NOTHING, "Degraded links": NOTHING,
          "Ports down": NOTHING, "Silent peers": NOTHING, "Stalled connects": "rxe0 lab", "Lost connections": NOTHING}
ON_LAB_DATA = {
    "fleet": FAULTS | {
        "Agents reporting": "", "Agents down": "", "Agents blind": NOTHING, "Established ids": NOTHING,
        "Failure ratio": "", "Stuck destroys": "", "Worst devices": "rxe0 lab", "Worst peers": "192.0.2.9",
        "Hosts with stuck destroys": "kernel rxe0 lab", "Attempts by outcome": "established",
        "Failure ratio over time": "", "Retried messages": "req", "Unreachable agents": "absent",
        "Blind signals": NOTHING, "Agents losing events": NOTHING},
    "host": FAULTS | {
        "Outcomes": "rxe0 established passive", "Reject reasons": "rxe0 invalid_service_id active",
        "Ids by state": "listening", "Failing peers": "rxe0 rejected 192.0.2.1", "Failing jobs": "rxe0 rejected rping",
        "Disconnects": "rxe0 clean", "Address resolution": "+Inf", "Route resolution": "+Inf", "Handshake": "+Inf",
        "Slowest calls": "connect", "Retries": "rxe0 req 1", "Duplicates": "rxe0 req 1", "Backlog drops": "rxe0",
        "Requests with no listener": "rxe0", "QP events": "rxe0 sq_drained", "Device removals": "rxe0",
        "Destroy timeouts": "kernel rxe0", "Coverage": "destroy_timeouts", "Stuck sends": "rxe0 1"},
    "destroy": {
        "Stuck now": "", "Timeouts": "", "Incidents": "", "Hosts not fully watched": NOTHING,
        "Stuck destroys by device": "kernel rxe0 lab", "Timeouts by device": "kernel rxe0 lab",
        "Affected devices by firmware": "", "Stuck destroys over time": "rxe0 lab", "Timeouts by cause": "kernel",
        "Abandoned attempts": "rxe0 lab"},
}


def lab_config(port, alertmanager):
    config = yaml.safe_load((DASHBOARDS / "provisioning/prometheus.yml").read_text())
    config["rule_files"] = list(map(str, RULE_FILES))
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager]}]
    config["scrape_configs"][0] |= {"scrape_interval": "2s", "static_configs": [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"instance": HOST}},
        {"targets": [f"127.0.0.1:{port}"], "labels": {"instance": "absent", "__metrics_path__": "/nothing"}}]}
    return config


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Runs the guest until its destroy hang has been paged, and returns what was seen."""
    directory, shared, port = tmp_path_factory.mktemp("lab"), tmp_path_factory.mktemp("shared"), free_port()
    script = f"PYTHONPATH=tests:tests/lab/scenarios python3 tests/pipeline/fleet_guest.py {shared} {LISTEN}"
    with Guest(writable=[shared], forwards={port: 10987}).start(script) as machine, \
            run_alertmanager(directory) as (alertmanager, received), \
            run_prometheus(directory, lab_config(port, alertmanager)) as prometheus:
        def reach(checkpoint):
            wait_for(lambda: f"checkpoint {checkpoint}" in machine.log() or not machine.running(), 300, machine.log)
            assert machine.running(), machine.log()
            return time.time()

        def page():
            with DIRECT.open(f"http://127.0.0.1:{port}/metrics", timeout=60) as reply:
                return reply.read().decode()

        pages = {}
        for checkpoint in ("quiet", "first round", "second round"):
            reached = reach(checkpoint)
            wait_for(lambda: prometheus.query(f"timestamp(cmwatch_build_info) > {reached}"))
            pages[checkpoint] = page()
            (shared / checkpoint).touch()
        paged_early = list(received)
        plugged = reach("plugged")
        reach("timed out")

        def sent(name):
            return [each for each in received if each["labels"]["alertname"] == name]

        def held():
            with DIRECT.open(f"http://{alertmanager}/api/v2/alerts?filter=alertname={EFFECT}", timeout=60) as reply:
                return json.load(reply)

        wait_for(lambda: sent(PAGE) and held(), 120, lambda: f"{received}\n{prometheus.firing()}")
        print(f"\n{machine.log()}from the plug to the webhook: {sent(PAGE)[0]['received'] - plugged:.0f} s")
        pages["stuck"] = page()
        return SimpleNamespace(sent=sent(PAGE) + sent(EFFECT), held=held(), paged_early=paged_early, pages=pages,
                               panels={key: prometheus.panel(key, 600, 5) for key in AGENT_PANELS})


def test_a_real_destroy_hang_is_one_page_with_its_device_cause_and_runbook(lab):
    where = {"severity": "critical", "job": "cmwatch", "instance": HOST, "device": "rxe0"}
    assert lab.paged_early == []
    (alert,), (effect,) = lab.sent, lab.held
    assert (alert["status"], alert["labels"]) == ("firing", {"alertname": PAGE, **where})
    assert "rxe0 of lab has a fault of its own: sends_stuck." in alert["annotations"]["description"]
    assert (DASHBOARDS / alert["annotations"]["runbook_url"].partition("/dashboards/")[2]).is_file()
    assert effect["labels"] == {"alertname": EFFECT, "cause": "kernel", **where}
    assert effect["status"]["inhibitedBy"] == [alert["fingerprint"]]


@pytest.mark.parametrize("key", [key for key in AGENT_PANELS if key[1] not in ONLY_SIMULATED], ids="/".join)
def test_each_panel_shows_what_happened_in_the_lab(lab, key):
    shown, expected = lab.panels[key], ON_LAB_DATA[key[0]][key[1]]
    assert not any(shown.values()) if expected is NOTHING else shown.get(expected, 0) > 0, shown


def test_the_series_that_alerts_read_exist_before_the_first_event(lab):
    lines = lab.pages["quiet"].splitlines()
    for metric, *labels in [
            ("destroy_timeouts_total", "kernel"), ("destroys_stuck", "kernel"), ("connects_total", "unreachable"),
            ("rejects_total", "consumer_defined", "active"), ("rejects_total", "consumer_defined", "passive"),
            ("messages_retried_total", "req"), ("faults_active", "port_down"), ("faults_total", "sends_stuck"),
            ("faults_total", "silent"), ("listen_drops_total",), ("device_removals_total",),
            ("qp_events_total", "qp_fatal"), ("qp_events_total", "qp_req_err"), ("qp_events_total", "qp_access_err")]:
        assert any(line.startswith(f"rdma_cm_{metric}{{") and line.endswith(" 0") and
                   all(f'"{label}"' in line for label in ("rxe0", *labels)) for line in lines), (metric, labels)
    for name in ("quiet", "stuck"):
        page = lab.pages[name]
        print(f"\n{name}: {len(fleet.SERIES.findall(page))} series, {page.count('rxe0')} of the device, "
              f"{len(page)} bytes, {len(gzip.compress(page.encode()))} with gzip")


def test_the_faults_stand_out_among_1000_simulated_hosts(lab, tmp_path):
    series = fleet.backfill(tmp_path, lab.pages["quiet"], hosts=1000, minutes=12, step=60)
    # What the rules record is older than the end of the history.
    config = {"rule_files": [impatient_rules(tmp_path)], "storage": {"tsdb": {"out_of_order_time_window": "1h"}}}
    with run_prometheus(tmp_path, config) as prometheus:
        def groups():
            return prometheus.api("rules")["groups"]

        wait_for(lambda: all(rule["health"] == "ok" for group in groups() for rule in group["rules"]), describe=groups)
        assert sum(rule["type"] == "alerting" for group in groups() for rule in group["rules"]) == len(ALERTS)
        expected = {
            ("RdmaCmLocalDeviceFault", fleet.UNPLUGGED_HOST), ("RdmaCmQpFailures", fleet.SLOW_JOBS_HOST),
            ("RdmaCmPeerSilent", fleet.DEAD_PEER), ("RdmaCmHighFailureRatio", fleet.BAD_DEVICE_HOST),
            ("RdmaCmDestroyTimeout", fleet.STUCK_HOST), ("RdmaCmDestroyStuck", fleet.STUCK_HOST),
            ("CmwatchBlind", fleet.BLIND_HOST), ("CmwatchLosingEvents", fleet.LOSSY_HOST),
            ("CmwatchDown", fleet.DOWN_HOST), ("RdmaCmLinkDegraded", fleet.PAUSED_HOST)}
        wait_for(lambda: prometheus.firing() == expected, describe=lambda: prometheus.firing() ^ expected)
        print(f"\n{series} series; all rules: {sum(group['evaluationTime'] for group in groups()):.3f} s")

        shown = {}
        for board, title in (key for key in AGENT_PANELS if key[0] != "host"):
            start = time.perf_counter()
            shown[title] = prometheus.panel((board, title), 600, 60)
            print(f"{board}/{title}: {time.perf_counter() - start:.3f} s")
        for title in "Connected QPs", "QP failures", "Send errors":
            shown[title] = prometheus.panel(("host", title), 600, 60, fleet.UNPLUGGED_HOST)

    def leader(title):
        (first, value), (_, runner_up), *_ = sorted(shown[title].items(), key=lambda item: -item[1])
        assert value >= 10 * runner_up
        return first, value

    assert shown["Worst devices"] == {f"{fleet.DEVICE} {fleet.BAD_DEVICE_HOST}": pytest.approx(301 / 801)}
    assert leader("Worst peers") == (fleet.DEAD_PEER, len(fleet.CALLERS_OF_DEAD_PEER))
    assert shown["Faults by blame"] == {"local_device": 2, "peer_or_path": len(fleet.CALLERS_OF_DEAD_PEER)}
    assert shown["Ports down"] == {f"{fleet.DEVICE} {fleet.UNPLUGGED_HOST} 1": 1}
    assert shown["Silent peers"] == {f"{fleet.DEAD_PEER} {fleet.DOWN_HOST}": len(fleet.CALLERS_OF_DEAD_PEER)}
    assert shown["Drain these"] == {f"port_down {fleet.DEVICE} {fleet.UNPLUGGED_HOST}": 1}
    assert shown["Rails that lose peers"] == {}
    assert shown["Degraded links"] == {f"paused {fleet.DEVICE} {fleet.PAUSED_HOST}": 1}
    assert leader("Lost connections")[0] == fleet.DEAD_PEER
    assert shown["Devices with failed QPs"][f"retry_exceeded {fleet.DEVICE} {fleet.UNPLUGGED_HOST}"] == 50
    assert shown["QPs by state"] == {"ready": 999 * 64, "error": 0}
    assert shown["Connected QPs"] == {f"{fleet.DEVICE} ready": 64, f"{fleet.DEVICE} error": 0}
    assert shown["QP failures"] == {f"retry_exceeded {fleet.DEVICE}": pytest.approx(5 / 60)}
    assert shown["Send errors"] == {f"{fleet.DEVICE} 1 wr_flush_err": pytest.approx(6 / 60)}
    assert shown["Hosts with stuck destroys"] == {f"kernel {fleet.DEVICE} {fleet.STUCK_HOST}": 3}
    assert shown["Blind signals"] == {f"{fleet.BLIND_HOST} connections": 1}
    assert shown["Agents losing events"] == {f"{fleet.LOSSY_HOST} lttng": pytest.approx(500, rel=0.3)}
    assert shown["Unreachable agents"] == {fleet.DOWN_HOST: 1}
    assert [shown[title][""] for title in ("Agents reporting", "Agents down", "Agents blind", "Established ids")] == [
        999, 1, 1, 999 * 64]
