"""The dashboards, drawn by Grafana's own components from a real Prometheus that holds a SIMULATED fleet.

The pictures are left in the build's results/dashboards/. Heat maps cannot be drawn so.
"""
import html
import json
import re
import shutil
import subprocess
import sys
import time

import pytest

from lab.guest import Guest
from support import BUILD, CMWATCH, ROOT

sys.path.append(str(ROOT / "tests/pipeline"))
import simulated_fleet as fleet  # noqa: E402
from monitoring import BOARDS, run_prometheus  # noqa: E402

HOSTS, MINUTES = 1000, 12
PICTURES = BUILD / "results/dashboards"
ALL_WELL = {"Drain these": "No device is known to have failed", "Silent peers": "None seen",
            "Rails that lose peers": "None seen"}
SILENT = {fleet.fault("peer_or_path", "silent"): 1, fleet.connects("unreachable"): 2}


def silent_peer(address):
    return [("rdma_cm_peer_silent", f'device="{fleet.DEVICE}",peer="{address}"', 1)]


def dead_host(number, host):
    calls = host in fleet.CALLERS_OF_DEAD_PEER
    return SILENT if calls else {}, silent_peer(fleet.DEAD_PEER) * calls, host == fleet.DOWN_HOST


def dead_link(number, host):
    if host == fleet.UNPLUGGED_HOST:
        return fleet.FAULTS[host], [fleet.DEAD_ADDRESS], False
    calls = host in fleet.CALLERS_OF_DEAD_PEER[:8]
    return SILENT if calls else {}, silent_peer(fleet.DEAD_PEER) * calls, False


def bad_rail(number, host):
    return (SILENT, silent_peer(f"198.18.4.{(number + 1) % 64}"), False) if number < 64 else ({}, [], False)


def destroy_hang(number, host):
    hang = fleet.FAULTS[fleet.STUCK_HOST] | {fleet.fault("local_device", "sends_stuck"): 1,
                                             ("rdma_cm_device_health",): 2}
    return hang if host == fleet.STUCK_HOST else {}, [], False


# What is planted, the host to look at, and what the first row of the fleet's dashboard must say.
SCENES = {
    "healthy": (lambda number, host: ({}, [], False), "node000", {}),
    "dead-host": (dead_host, "node100", {"Silent peers": "Peer host|Address|Lost by hosts|node999|198.18.3.7|40"}),
    "dead-link": (dead_link, fleet.UNPLUGGED_HOST,
                  {"Drain these": "Host|Device|Cause|Faults|node701|mlx5_0|port_down|1",
                   "Silent peers": "Peer host|Address|Lost by hosts|node701|198.18.3.7|8"}),
    "bad-rail": (bad_rail, "node000", {"Rails that lose peers": "Device|Hosts|mlx5_0|64",
                                       "Silent peers": "Address|Lost by hosts|198.18.4."}),
    "destroy-hang": (destroy_hang, fleet.STUCK_HOST,
                     {"Drain these": "Host|Device|Cause|Faults|node612|mlx5_0|sends_stuck|1"}),
}


@pytest.fixture(scope="module")
def script(directory):
    shutil.copytree(ROOT / "tests/slow/drawing", directory / "drawing")
    subprocess.run("npm ci --legacy-peer-deps --prefer-offline --loglevel=error && npm run --silent bundle", shell=True,
                   cwd=directory / "drawing", check=True)
    return directory / "drawing/draw.js"


@pytest.fixture(scope="module")
def page():
    """The series of a real agent."""
    with Guest().start(f"""{CMWATCH} agent 2>/dev/null &
            until curl -s 127.0.0.1:10987/metrics >/tmp/page && grep -q '^rdma_cm_port_up' /tmp/page &&
              grep -q '"qps"}} 2' /tmp/page; do sleep 1; done; cat /tmp/page""") as machine:
        assert machine.wait(180) == 0
        return machine.log()


def panels_of(prometheus, board, instance=".+"):
    return [panel if panel["type"] == "row" else
            panel | {"result": prometheus.series_of((board, panel["title"]), MINUTES * 60, 60, instance)}
            for panel in BOARDS[board]["panels"] if panel["type"] != "heatmap"]


def draw(script, panels, picture):
    """Returns the words that each panel shows."""
    now = time.time() * 1000
    board = json.dumps({"panels": panels, "from": now - MINUTES * 60_000, "to": now})
    script.with_name("page.html").write_text(
        f'<meta charset="utf-8"><link rel="stylesheet" href="draw.css"><div id="board"></div>'
        f'<script>board = {board}</script><script src="draw.js"></script>')
    height = 38 * max(panel["gridPos"]["y"] + panel["gridPos"]["h"] for panel in panels) + 100
    document = subprocess.check_output(
        ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND",
         "--hide-scrollbars", "--virtual-time-budget=5000",
         f"--window-size=1500,{height}", f"--screenshot={picture}", "--dump-dom",
         script.with_name("page.html").as_uri()], text=True, stderr=subprocess.DEVNULL, timeout=120)
    assert "DRAWING FAILED" not in document, document.partition("DRAWING FAILED")[2][:2000]
    drawn = document.partition("<script>")[0].split('data-panel="')[1:]
    return {html.unescape(each.partition('"')[0]): re.findall(r">([^<>]+)<", each)[1:] for each in drawn}


@pytest.mark.parametrize("scene", SCENES)
def test_each_panel_is_drawn_and_the_first_screen_names_the_culprit(script, page, tmp_path, scene):
    planted, host, expected = SCENES[scene]
    PICTURES.mkdir(parents=True, exist_ok=True)
    fleet.backfill(tmp_path, page, HOSTS, MINUTES, 60, planted)
    with run_prometheus(tmp_path, {}) as prometheus:
        for name, instance in ("destroy", ".+"), ("host", host), ("fleet", ".+"):
            panels = panels_of(prometheus, name, instance)
            words = draw(script, panels, PICTURES / f"{scene}-{name}.png")
            assert set(words) == {panel["title"] for panel in panels if panel["type"] != "row"}
            assert all(shown and "No data" not in shown for shown in words.values()), words
    assert {panel["title"] for panel in panels if panel["gridPos"]["y"] == 0} == set(ALL_WELL)
    for title, start in (ALL_WELL | expected).items():
        assert "|".join(words[title]).startswith(start)
    assert words["Agents reporting"] == ["999" if scene == "dead-host" else "1,000"]


def test_the_mesh_is_drawn_and_names_a_dead_port(script, tmp_path):
    def probes(number):
        for rail, peer in ((rail, (number + step) % 64) for rail in (0, 1) for step in (-2, -1, 1, 2)):
            path, fails = f'peer_host="node{peer:03}",rail="{rail}"', rail == 1 and 30 in (number, peer)
            yield from [("up", path, 1), ("probe_success", path, int(not fails)),
                        ("probe_rdma_duration_seconds", f'{path},phase="handshake"', 9 if fails else 0.001)]
            if fails:
                yield "probe_rdma_failure", f'{path},phase="handshake",reason="no_answer",blame="peer_or_path"', 1

    PICTURES.mkdir(parents=True, exist_ok=True)
    fleet.write_history(tmp_path, ((f"node{number:03}", probes(number)) for number in range(64)), MINUTES, 60)
    with run_prometheus(tmp_path, {}) as prometheus:
        words = draw(script, panels_of(prometheus, "mesh"), PICTURES / "dead-port-mesh.png")
    assert all(shown and "No data" not in shown for shown in words.values()), words
    assert (words["Paths probed"], words["Paths failing"]) == (["512"], ["8"])
    assert "|".join(words["Worst targets"]).startswith("Rail|Peer host|Failing|1|node030|100%")
