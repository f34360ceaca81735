"""The shipped dashboards and rules, and a real Prometheus and Alertmanager on loopback to run them on."""
import contextlib
import http.server
import json
import re
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.parse
import urllib.request

import yaml

from support import ROOT, wait_for

DASHBOARDS = ROOT / "dashboards"
RULE_FILES = sorted(DASHBOARDS.glob("*.rules.yml"))
RULES = [rule for path in RULE_FILES for group in yaml.safe_load(path.read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
BOARDS = {path.stem.removeprefix("cmwatch-"): json.loads(path.read_text())
          for path in sorted(DASHBOARDS.glob("grafana/*.json"))}
PANELS = {(name, panel["title"]): panel
          for name, board in BOARDS.items() for panel in board["panels"] if panel["type"] != "row"}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def write_yaml(path, content):
    path.write_text(yaml.safe_dump(content))
    return path


def impatient_rules(directory):
    """The shipped rules without their `for`, which the promtool tests cover."""
    groups = [group for path in RULE_FILES for group in yaml.safe_load(path.read_text())["groups"]]
    for group in groups:
        group["interval"] = "5s"
        for rule in group["rules"]:
            rule.pop("for", None)
    return str(write_yaml(directory / "rules.yml", {"groups": groups}))


@contextlib.contextmanager
def serve(directory, program, *flags):
    """Runs a Prometheus-family server on a free loopback port, and yields its HOST:PORT once it is ready."""
    log_path = directory / f"{program}.log"

    def ready_address():
        assert process.poll() is None, log_path.read_text()
        if match := re.search(r'msg="Listening on" address=(\S+)', log_path.read_text()):
            with contextlib.suppress(OSError), DIRECT.open(f"http://{match[1]}/-/ready", timeout=10):
                return match[1]

    with log_path.open("w") as log, \
            subprocess.Popen([program, "--web.listen-address=127.0.0.1:0", *flags], stderr=log) as process:
        try:
            yield wait_for(ready_address, describe=log_path.read_text)
        finally:
            process.kill()


class Prometheus:
    def __init__(self, address):
        self.url = f"http://{address}"

    def api(self, path, **parameters):
        url = f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with DIRECT.open(url, timeout=120) as reply:
                return json.load(reply)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from None

    def query(self, expression):
        return self.api("query", query=expression)["result"]

    def firing(self):
        """{(alert name, those that it has of instance, peer, peer_host and rail)}"""
        labels = [alert["labels"] for alert in self.api("alerts")["alerts"] if alert["state"] == "firing"]
        return {tuple(each[name] for name in ("alertname", "instance", "peer", "peer_host", "rail") if name in each)
                for each in labels}

    def series_of(self, key, seconds, step, instance=".+"):
        """Runs a panel's query as Grafana would."""
        (target,) = PANELS[key]["targets"]
        query = target["expr"]
        variables = {"job": ".+", "instance": instance, "__range": f"{seconds}s", "__rate_interval": f"{4 * step}s"}
        for name, value in variables.items():
            query = query.replace(f"${name}", value)
        if target["instant"]:
            return self.query(query)
        now = time.time()
        return self.api("query_range", query=query, start=now - seconds, end=now, step=step)["result"]

    def panel(self, *arguments):
        """{the label values of each series, in the order of their names: its peak}"""
        result = self.series_of(*arguments)
        return {" ".join(value for _, value in sorted(series["metric"].items())):
                max(float(value) for _, value in series.get("values") or [series["value"]]) for series in result}


@contextlib.contextmanager
def run_prometheus(directory, config):
    """Its database is directory/tsdb."""
    path = write_yaml(directory / "prometheus.yml", config)
    with serve(directory, "prometheus", f"--config.file={path}", f"--storage.tsdb.path={directory}/tsdb") as address:
        yield Prometheus(address)


@contextlib.contextmanager
def run_alertmanager(directory):
    """Runs the shipped configuration. Yields its address, and a list that gains each alert that its webhook gets."""
    received = []

    class Webhook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            alerts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]
            received.extend({**alert, "received": time.time()} for alert in alerts)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Webhook) as webhook:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        config = yaml.safe_load((DASHBOARDS / "provisioning/alertmanager.yml").read_text())
        config["receivers"][0]["webhook_configs"][0]["url"] = f"http://127.0.0.1:{webhook.server_port}/"
        path = write_yaml(directory / "alertmanager.yml", config)
        try:
            with serve(directory, "prometheus-alertmanager", f"--config.file={path}", "--cluster.listen-address=",
                       f"--storage.path={directory}/alertmanager") as address:
                yield address, received
        finally:
            webhook.shutdown()
