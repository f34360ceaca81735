"""Whole logs of jobs, and lines that only look like faults. tests/data/jobs/README.md has the right results."""
import pytest
from reports import analyze


def test_a_program_that_names_an_event_drains_nothing():
    report = analyze("-", input="myapp: watching for IBV_EVENT_PORT_ERR on mlx5_0")
    assert {fault["certainty"] for fault in report["faults"]} <= {"suspected"}
    assert report["conclusion"]["drain"] == []


@pytest.mark.parametrize("line", ["stats: IBV_WC_RETRY_EXC_ERR=0 IBV_WC_REM_ACCESS_ERR=0",
                                  "stats: IBV_WC_RETRY_EXC_ERR: 0"])
def test_a_counter_at_zero_is_no_failure(line):
    report = analyze("-", input="2026-03-05T02:31:07Z " + line)
    assert (report["faults"], report["findings"], report["conclusion"]["outcome"]) == ([], [], "unknown")


def test_a_failure_with_no_fallback_is_not_chatter():
    report = analyze("-", input="store: ibv_reg_mr failed: Cannot allocate memory; no fallback is available")
    assert [(fault["cause"], fault["certainty"]) for fault in report["faults"]] == [("memlock", "suspected")]
