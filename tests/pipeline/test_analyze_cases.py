"""Traces of other hardware, consumers and kernels. tests/data/traces/README.md has what each must give."""
import json

import pytest
from reports import TRACES, analyze, findings, save
from support import DATA, Metrics, cmwatch

CASES = DATA / "traces"
PEER_BLAME = ("never answered", "is down", "does not answer", "peer is up")


def case(name):
    return analyze(CASES / f"{name}.txt")


def metrics(name):
    return Metrics(cmwatch("analyze", "--format", "prometheus", CASES / f"{name}.txt").stdout)


def verdicts(report):
    return [(fault["blame"], fault["cause"]) for fault in report["faults"]]


def attempts(report):
    return {(side, outcome): count for side, outcomes in report["totals"]["attempts"].items()
            for outcome, count in outcomes.items()}


def assert_spares_the_peer(report):
    said = json.dumps([report["faults"], report["findings"]])
    assert [words for words in PEER_BLAME if words in said] == []
    assert not any(fault["blame"].startswith("peer") for fault in report["faults"])


def test_a_hang_is_one_stuck_destroy_whatever_the_kernels_period():
    report = case("slow-timeouts")
    (stuck,) = report["stuck"]
    assert (stuck["process"], stuck["pid"], stuck["device"], stuck["destination"]) == \
        ("app", 500, "mlx5_0", "10.0.0.2:7000")
    assert (stuck["begin"], stuck["seconds"]) == (100.007, pytest.approx(518.4))
    assert report["totals"]["destroy_timeouts"] == 51  # one for each 10 s
    assert metrics("slow-timeouts")("cmwatch_incidents_total") == 1
    assert [(fault["blame"], fault["end"]) for fault in report["faults"]] == [("local_device", None)]


def test_a_listeners_spin_is_no_hang():
    report = case("listener-spins")
    assert (report["totals"]["destroy_timeouts"], report["stuck"], report["faults"]) == (0, [], [])
    assert metrics("listener-spins")("cmwatch_incidents_total") == 0


def log_lines(times, state):
    return "".join(f"[{time:12.6f}] cm_destroy_id_wait_timeout: cm_id=00000000ff6c6cc6 timed out. "
                   f"state {state} -> 0, refcnt=1\n" for time in times)


def test_a_kernel_log_follows_an_id_across_any_period(tmp_path):
    report = analyze(save(tmp_path, log_lines([186.4, 272.8, 359.2], state=2)))
    assert (report["totals"]["stuck_destroys"], report["totals"]["destroy_timeouts"]) == (1, 3)
    assert (report["stuck"][0]["begin"], len(report["faults"])) == (pytest.approx(100), 1)


def test_a_listeners_spin_in_a_kernel_log_is_no_hang(tmp_path):
    spin = log_lines([100 + step / 1e5 for step in range(10)], state=1)
    report = analyze(save(tmp_path, spin + "[  900.000000] cm_destroy_id_wait_timeout: 30 callbacks suppressed\n"))
    assert (report["totals"]["destroy_timeouts"], report["faults"]) == (0, [])
    assert analyze(save(tmp_path, log_lines([100, 110.2], state=1)))["totals"]["destroy_timeouts"] == 2


def test_ids_that_share_a_pair():
    report = case("shared-pair-client")
    assert (attempts(report), report["findings"]) == ({("active", "established"): 4}, [])
    assert metrics("shared-pair-client").by("rdma_cm_connections", "device", "state") == {("hfi1_0", "established"): 4}


def test_native_infiniband_addresses():
    report = case("native-ib-addresses")
    assert attempts(report) == {("active", outcome): 1 for outcome in ("established", "rejected", "unreachable")}
    assert report["totals"]["rejects"] == {"invalid_service_id": 1}
    assert {finding["peer"] for finding in report["findings"]} == {None}
    assert metrics("native-ib-addresses").by("rdma_cm_connections", "device", "state") == {("mlx5_0", "established"): 1}


def test_iwarp():
    report = case("iwarp")
    assert attempts(report) == {("active", "established"): 1, ("active", "rejected"): 1, ("passive", "abandoned"): 1}
    (rejected,) = findings(report, "rejected")
    assert "reset" in rejected["reason"] and "nobody listens" in rejected["reason"]
    assert report["totals"]["disconnects"] == {"reset": 1}
    assert findings(report, "abandoned")[0]["device"] == "cxgb4_0"
    assert any("pending connects" in note and "iWARP" in note for note in report["notes"])
    assert metrics("iwarp").by("rdma_cm_connections", "state") == {}


def test_a_client_that_fails_after_the_reply():
    report = case("reply-fails-locally")
    assert attempts(report) == {("active", "connect_error"): 1, ("active", "abandoned"): 1}
    assert report["totals"]["rejects"] == {}
    assert "EINVAL" in findings(report, "connect_error")[0]["reason"]
    (abandoned,) = findings(report, "abandoned")
    assert "peer did answer" in abandoned["reason"] and "this host" in abandoned["next_check"]
    assert verdicts(report) == [("local_setup", "local_qp")]
    assert_spares_the_peer(report)


def test_rejects_before_any_listener():
    report = case("refused-before-listener")
    assert metrics("refused-before-listener").by("rdma_cm_rejects_total", "side", "reason") == \
        {("passive", "consumer_defined"): 3, ("passive", "invalid_gid"): 2}
    assert [(each["peer"], "this host's addresses" in each["next_check"]) for each in report["findings"]] == \
        [(None, True)] * 2
    assert verdicts(report) == [("local_setup", "refused_by_kernel")]


def test_requests_that_fail_in_the_adapter():
    report = case("request-send-error")
    assert attempts(report) == {("active", "connect_error"): 3}
    assert "LOC_PROT_ERR" in findings(report, "connect_error")[0]["reason"]
    assert verdicts(report) == [("local_device", "sends_fail")]
    assert_spares_the_peer(report)


def test_a_disconnect_that_fails_in_the_adapter_on_wrapped_lines():
    report = case("local-send-error")
    assert (report["totals"]["disconnects"], report["losses"]) == ({"send_error": 1}, {"events": {}, "gaps": {}})
    assert verdicts(report) == [("local_device", "sends_fail")]
    assert_spares_the_peer(report)


def test_a_silent_subnet_manager():
    report = case("silent-subnet-manager")
    assert attempts(report) == {("active", "route_error"): 3}
    assert verdicts(report) == [("subnet_manager", "path_queries")]
    assert_spares_the_peer(report)


def test_a_stale_request_is_no_missing_listener():
    report = case("stale-request")
    assert (report["totals"]["no_listener"], report["totals"]["disconnects"]) == (0, {"clean": 1})
    assert [finding["kind"] for finding in report["findings"]] == ["stale_connection"]


def test_a_stale_reply_does_not_hide_the_next_missing_listener():
    assert case("stale-reply")["totals"]["no_listener"] == 1


def test_a_disconnect_before_the_rtu():
    report = case("disconnect-before-rtu")
    (finding,) = report["findings"]
    assert sum(attempts(report).values()) == 1 and "client disconnected" in finding["reason"]
    assert "server" not in finding["reason"] + finding["next_check"]


def test_the_mad_lines_alone_show_a_stall():
    report = case("sends-stall")
    assert verdicts(report) == [("local_device", "sends_stuck")]
    assert (report["faults"][0]["begin"], report["faults"][0]["end"]) == (pytest.approx(50.123, abs=0.001), None)
    assert metrics("sends-stall")("rdma_cm_sends_stuck") == 15


def test_sends_that_fail_are_the_effects_of_the_port_until_it_is_up():
    report = case("sends-fail")
    lasting, outage = report["faults"]
    assert verdicts(report) == [("local_device", "sends_fail"), ("local_device", "port_down")]
    assert (outage["begin"], outage["state"], lasting["state"]) == (pytest.approx(71.482, abs=0.001), "over", "active")
    assert outage["effects"]["send_error"] + lasting["effects"]["send_error"] == 4
    assert_spares_the_peer(report)


def test_a_hang_overrules_the_silence_that_it_caused():
    report = analyze(TRACES / "storm.txt")
    assert [(fault["blame"], fault["certainty"]) for fault in report["faults"]] == [("local_device", "suspected")]
    assert report["faults"][0]["effects"]["destroy_timeout"] == 42
    assert_spares_the_peer(report)


def test_a_loss_beyond_32_bits_is_counted(tmp_path):
    trace = "# entries-in-buffer/entries-written: 10/5000000010   #P:2\n" + (CASES / "iwarp.txt").read_text()
    assert analyze(save(tmp_path, trace))["losses"]["events"] == {"tracefs": 5_000_000_000}
