"""Two guests probe each other for a real Prometheus, with the shipped targets, scrape job and rules.

Only the times are shorter: of a scrape, and of each alert's `for`.
"""
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import yaml

from lab.guest import Guest
from lab.peer import Peer
from pipeline.monitoring import DASHBOARDS, free_port, run_prometheus, write_yaml
from probing import Client
from support import CMWATCH, wait_for

A, B = "192.0.2.1", "192.0.2.2"
PORT, RELAY_PORT = 10988, 10989
# Small enough to hold a CM message, and too small for a packet at Soft-RoCE's path MTU of 1,024.
NARROW = 1000


def prometheus_config(directory, ports):
    rules = yaml.safe_load((DASHBOARDS / "rdma-mesh.rules.yml").read_text())
    for rule in (rule for group in rules["groups"] for rule in group["rules"] if "for" in rule):
        rule["for"] = f"{6 + 2 * int(rule['for'].removesuffix('m'))}s"
    targets = json.loads(subprocess.check_output([sys.executable, DASHBOARDS / "mesh-targets"], text=True,
                                                 input=f"a r0 {A}\nb r0 {B}\n"))
    for target in targets:
        target["targets"] = [f"127.0.0.1:{ports[target['labels']['instance']]}"]
    (job,) = yaml.safe_load((DASHBOARDS / "provisioning/prometheus-mesh.yml").read_text())["scrape_configs"]
    del job["file_sd_configs"]
    return {"global": {"evaluation_interval": "1s"}, "rule_files": [str(write_yaml(directory / "rules.yml", rules))],
            "scrape_configs": [job | {"scrape_interval": "4s", "scrape_timeout": "4s", "static_configs": targets}]}


def start_prober(host):
    prober = host.spawn(CMWATCH, "prober", "--listen", f":{PORT}")
    prober.wait_for_output("metrics on")
    return prober


@pytest.fixture(scope="module")
def pair(directory):
    """Both guests with a prober each. A takes commands as B does, and relays to B's prober."""
    (directory / "a/commands").mkdir(parents=True)
    ports = {"a": free_port(), "b": free_port()}
    guest = Guest(writable=[directory / "a"], forwards={ports["a"]: PORT, ports["b"]: RELAY_PORT}, pair=True)
    with guest.start(f"CMWATCH_PAIR={directory}/a tests/lab/boot/serve") as machine:
        a, b = Peer(directory / "a"), machine.peer
        b.power_on()
        a.power_on()
        a.spawn("busybox", "nc", "-ll", "-p", RELAY_PORT, "-e", "busybox", "nc", B, PORT)
        start_prober(a)
        start_prober(b)
        yield SimpleNamespace(a=a, b=b, ports=ports, prober=Client(f"http://127.0.0.1:{ports['a']}"))


def holdings(host):
    """What the kernel says the prober holds."""
    return host.run("bash", "-c", """cd /proc/$(pgrep -x cmwatch-prober)
        echo descriptors $(ls fd | wc -l) threads $(cat task/*/comm | sort); rdma resource show""")


def at_rest(host):
    """The engine's own threads end when they have been idle for a while."""
    return wait_for(lambda: "cmwatch-watch" not in (held := holdings(host)) and "cmwatch-destroy" not in held and held,
                    describe=lambda: holdings(host))


def test_a_thousand_probes_leave_nothing_behind(pair):
    kinds = [(B, "echo", "ok"), (B, "connect", "ok"), (f"{B}:9", "reach", "ok"), (B, "echo", "ok"),
             (f"{B}:9", "echo", ("handshake", "no_listener", "peer_application"))]
    assert pair.prober.verdict(B) == "ok"  # each opens its device
    before = at_rest(pair.a), at_rest(pair.b)
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda kind: pair.prober.verdict(kind[0], module=kind[1]), kinds * 200))
    assert verdicts == [expected for _, _, expected in kinds * 200]
    assert (at_rest(pair.a), at_rest(pair.b)) == before
    assert all(" cm_id 1 " in held for held in before), "each has its listener"


def test_a_healthy_path_a_power_cut_the_return_and_an_mtu_black_hole(pair, directory):
    with run_prometheus(directory, prometheus_config(directory, pair.ports)) as prometheus:
        def probes():
            found = {each["metric"]["instance"]: "ok" for each in prometheus.query("probe_success == 1")}
            return found | {each["metric"]["instance"]: (each["metric"]["reason"], each["metric"]["blame"])
                            for each in prometheus.query("probe_rdma_failure")}

        def expect(of_probes, alerts):
            wait_for(lambda: (probes(), prometheus.firing()) == (of_probes, alerts), 120,
                     lambda: f"{probes()}\n{prometheus.api('alerts')}\n{prometheus.api('targets')}")

        healthy = {"a": "ok", "b": "ok"}
        expect(healthy, set())

        # Whether A still knows B's link-layer address is chance, so let it.
        pair.a.run("ip", "neighbour", "replace", B, "lladdr", "02:00:00:00:00:02", "dev", "v0", "nud", "permanent")
        pair.b.power_off()
        expect({"a": ("no_answer", "peer_or_path")}, {("RdmaCmMeshHostFailing", "b")})

        pair.b.power_on()
        start_prober(pair.b)
        expect(healthy, set())

        # The switch drops what is too large to leave A: its own message in one probe, and its echo in the other.
        pair.a.run("ip", "link", "set", "cable", "mtu", NARROW)
        lost = ("large_messages_lost", "path")
        expect({"a": lost, "b": lost},
               {("RdmaCmMeshPairFailing", "a", "b", "r0"), ("RdmaCmMeshPairFailing", "b", "a", "r0")})
        assert {each["metric"]["blame"] for each in prometheus.query('ALERTS{alertstate="firing"}')} == {"path"}
        assert pair.prober.verdict(B, module="connect") == "ok"
        # With more time than the transport's retries take, they end the wait instead.
        assert pair.prober.verdict(B, 20) == ("echo", *lost)
        assert "1 replied, 0 failed" in pair.a.run(CMWATCH, "ping", B, "--size", 1)
        assert "large ones are lost" in pair.a.run(CMWATCH, "ping", B, status=1)
        assert "large ones are lost" in pair.b.run(CMWATCH, "ping", A, "--size", 4096, status=1)

        pair.a.run("ip", "link", "set", "cable", "mtu", 1500)
        expect(healthy, set())
        fired = prometheus.query('max_over_time(ALERTS{alertstate="firing"}[1h])')
        assert {each["metric"]["alertname"] for each in fired} == {"RdmaCmMeshHostFailing", "RdmaCmMeshPairFailing"}
