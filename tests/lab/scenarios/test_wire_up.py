"""A large job connects all at once."""
import pytest

import rig
from support import wait_for
from verdicts import Verdicts, assert_faults_replay
from whole_host import CONNECTIONS, CONNECTS, DISCONNECTS, assert_no_loss, watching

# 128 of them on two emulated processors would starve lttng-sessiond, which the agent rightly reports as a gap.
RANK = ["nice", "ucmatose", "-C", 0, "-c", 32]
# The scheduler shares the processors between sessions first, and `nice` counts only within one.
ONE_SESSION = {"start_new_session": False, "process_group": 0}


# A guest that shares its processors falls behind the CM's timers, and drowns in retransmissions.
@pytest.mark.alone
@pytest.mark.matrix_only
@pytest.mark.only_on("6.1", "6.12", "newest")  # 5.10's Soft-RoCE has 100 address handles, and each message needs one
def test_2048_connections_at_once(agent, spawn, new_port):
    ports = [new_port() for _ in range(64)]
    verdicts = Verdicts(watching(agent))
    retries = rig.cm_counter("tx_retries", "req")
    servers = [spawn(*RANK, "-p", port, **ONE_SESSION) for port in ports]
    wait_for(lambda: len(rig.cm_ids("LISTEN")) == len(ports), 120)
    clients = [spawn(*RANK, "-p", port, "-s", rig.ADDRESS, **ONE_SESSION) for port in ports]
    for client in clients:
        assert client.wait(300) == 0, client.output()
    # A busy guest can handle a request after its retransmission has come and gone. Its server refuses it as a 33rd.
    for server in servers:
        assert server.wait(300) == 0 or "failing connection request" in server.output(), server.output()
    retries = rig.cm_counter("tx_retries", "req") - retries

    def counted(metrics, **labels):
        return metrics(CONNECTS, device=rig.DEVICE, **labels)

    metrics = agent.wait_until(lambda metrics: not metrics.by(CONNECTIONS, "state") and [
        counted(metrics, side=side, outcome="established") for side in ("active", "passive")] == [2048, 2048])
    assert counted(metrics, side="active") == 2048
    assert counted(metrics, side="passive") - 2048 <= retries
    assert metrics(DISCONNECTS) == metrics(CONNECTS, outcome="established")
    assert_no_loss(metrics)
    verdicts.assert_over()
    assert assert_faults_replay(agent) == []
