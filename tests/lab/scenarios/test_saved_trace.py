"""The manual's recipe for a trace without the agent."""
import json
from pathlib import Path

import pytest

import rig
from support import cmwatch, documented, wait_for


@pytest.mark.matrix_only
@pytest.mark.spoils_guest
@pytest.mark.only_on("6.12", "newest")
def test_the_recipes_trace_shows_a_reject(spawn, port):
    spawn("bash", "-ec", documented("analyze.md", "cd /sys/kernel/tracing"))
    trace = Path("/tmp/cm.txt")
    wait_for(trace.exists)
    before = rig.cm_counter("rx_msgs", "rej")
    rig.run("rping", "-c", "-a", rig.ADDRESS, "-p", port, status=None)
    wait_for(lambda: "cm_id_destroy" in trace.read_text())
    totals = json.loads(cmwatch("analyze", "--format", "json", trace).stdout)["totals"]
    assert totals["rejects"] == {"invalid_service_id": 1} and rig.cm_counter("rx_msgs", "rej") == before + 1
