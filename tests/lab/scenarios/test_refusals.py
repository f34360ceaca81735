"""Refusals that the kernel's tracepoints show as something else. cm_user checks each event that its ids get."""
import pytest

import rig
from support import wait_for
from whole_host import CONNECTS, adds, assert_replays

pytestmark = [pytest.mark.together, pytest.mark.kernel_dependent]
CM_USER = rig.PROGRAMS / "cm_user"


@pytest.fixture(scope="module")
def agent(shared_agent):
    return shared_agent


def test_a_stale_request_is_no_missing_listener_though_the_old_id_is_not_established(agent, port):
    with adds(agent, "rdma_cm_rejects_total", "side reason", {("active", "stale_conn"): 1}):
        rig.run(CM_USER, "stale-while-pending", rig.ADDRESS, port)
    wait_for(lambda: agent.findings("stale_connection"))
    assert agent.metrics()("rdma_cm_no_listener_total") == 0 and not agent.findings("no_listener")


def test_a_ud_request_that_the_server_rejects_is_not_established(agent, port):
    with adds(agent, CONNECTS, "side outcome", {("passive", "rejected"): 2, ("passive", "established"): 1,
                                                ("active", "unreachable"): 2, ("active", "established"): 1}):
        rig.run(CM_USER, "picky-ud", rig.ADDRESS, port)
    assert not [fault for fault in agent.status()["faults"] if fault["blame"] == "peer_or_path"]
    assert_replays(agent)
