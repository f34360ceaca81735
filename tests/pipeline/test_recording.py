"""What the agent's recording holds, for `cmwatch analyze` and for plain babeltrace2."""
import re
import subprocess

from emitter import LISTENING
from reports import analyze
from support import DATA


def printed(agent):
    agent.stop()
    return subprocess.check_output(["babeltrace2", agent.state / "traces"], text=True).splitlines()


def test_it_begins_with_the_boot_though_lttng_takes_the_agent_in_late(start_agent, monkeypatch):
    monkeypatch.setenv("LTTNG_UST_REGISTER_TIMEOUT", "0")
    kinds = re.findall(r'host_event: .* kind = \( "(\w+)"', "\n".join(printed(start_agent())))
    assert {"boot", "coverage"} <= set(kinds[:3])


def test_a_chunk_that_lacks_its_beginning_has_lost_no_device():
    report = analyze(DATA / "chunk-alone.tar.xz")
    assert (report["faults"], report["findings"]) == ([], [])


def test_babeltrace2_shows_no_event_with_another_ones_text(agent, start_emitter):
    app = start_emitter()
    for number in range(1, 100, 2):
        app.emit("progress", id=number, code=LISTENING)
        app.emit("progress", id=number + 1, code=LISTENING, dst=b"")
    agent.wait_until(lambda metrics: metrics("rdma_cm_connections", state="listening") == 100)
    lines = printed(agent)
    shown = re.findall(r'rdma_cm:progress: .* id = (\d+), .* dst = "(.*?)"', "\n".join(lines))
    assert {(int(number) % 2, peer) for number, peer in shown} == {(1, "192.0.2.2:7471"), (0, "-")}
    assert not [line for line in lines if '= ""' in line]
