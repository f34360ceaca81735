"""What can be checked of dashboards/ without data: conventions, names, and the rules' promtool tests."""
import re
import subprocess
from pathlib import Path

import pytest

from monitoring import ALERTS, BOARDS, DASHBOARDS, PANELS, RULES
from support import ROOT

RULE_TESTS = sorted((Path(__file__).parent / "rules").glob("*.yml"))
CATALOG = re.findall(r'X\(\w+, (\w+), "(\w+)", "([\w,]*)"', (ROOT / "agent/model/metric_catalog.h").read_text())
LABELS = {name + suffix: {"job", "instance", *labels.split(",")}
          for kind, name, labels in CATALOG for suffix in (["_bucket"] if kind == "histogram" else [""])}
PROBE = {"job", "instance", "rail", "peer_host"}  # from mesh-targets
LABELS |= {"up": PROBE, "probe_success": PROBE, "probe_rdma_duration_seconds": PROBE | {"phase"},
           "probe_rdma_failure": PROBE | {"phase", "reason", "blame"}}
QUERIES = {key: target["expr"] for key, panel in PANELS.items() for target in panel["targets"]}
SELECTOR = re.compile(r"(\w+\()?(?<![:\w])((?:rdma_cm|cmwatch|probe)_\w+|up)\b(?![:\w])({[^}]*})?(\[[^]]*])?")


def succeeds(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_example_configurations_load():
    succeeds("promtool", "check", "config", "--lint=all", "--lint-fatal",
             *DASHBOARDS.glob("provisioning/prometheus*.yml"))
    succeeds("amtool", "check-config", DASHBOARDS / "provisioning/alertmanager.yml")


@pytest.mark.parametrize("path", RULE_TESTS, ids=lambda path: path.stem)
def test_alerts_fire_and_stay_quiet(path):
    succeeds("promtool", "test", "rules", path)


@pytest.mark.parametrize("name", ALERTS)
def test_each_alert_follows_the_mixin_conventions_and_has_a_runbook_and_a_test(name):
    alert = ALERTS[name]
    annotations = alert["annotations"]
    assert re.fullmatch(r"(RdmaCm|Cmwatch)[A-Za-z]+", name)
    assert set(re.split("{{.*?}}", alert["labels"]["severity"])) - {""} <= {"critical", "warning", "info"}
    assert re.fullmatch(r"[A-Z][^{]*\.", annotations["summary"])
    assert "{{" in annotations["description"]
    assert annotations["runbook_url"].endswith(f"/runbooks/{name}.md")
    headings = re.findall(r"^#+ (.*)", (DASHBOARDS / f"runbooks/{name}.md").read_text(), re.M)
    assert headings == [name, "Meaning", "Impact", "Diagnosis", "Mitigation"]
    assert re.match(r"/d/([\w-]+)", annotations["dashboard_url"])[1] in [board["uid"] for board in BOARDS.values()]
    assert any(f'alertname="{name}"' in path.read_text() for path in RULE_TESTS)
    assert name in (ROOT / "docs/alerts.md").read_text()


def test_each_link_between_runbooks_leads_somewhere():
    links = {link for path in DASHBOARDS.glob("runbooks/*.md") for link in re.findall(r"]\((.*?)\)", path.read_text())}
    assert {"fabric.md#mtu", "fabric.md#udp-4791", "fabric.md#gids", "fabric.md#pfc"} <= links
    for link in links:
        page, _, anchor = link.partition("#")
        headings = re.findall(r"^#+ (.*)", (DASHBOARDS / "runbooks" / page).read_text(), re.M)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)], link


def test_every_queried_metric_and_label_exists():
    for query in [*QUERIES.values(), *(rule["expr"] for rule in RULES)]:
        selectors = SELECTOR.findall(query)
        assert selectors or ":" in query, query
        for _, metric, matchers, _ in selectors:
            assert set(re.findall(r"(\w+)(?:=|!=|=~|!~)\"", matchers)) <= LABELS[metric], query


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_each_dashboard_has_the_standard_variables_and_links(board):
    datasource, job, instance = board["templating"]["list"]
    assert [datasource[key] for key in ("name", "label", "type", "query")] == [
        "datasource", "Data source", "datasource", "prometheus"]
    for variable, name in ((job, "job"), (instance, "instance")):
        assert [variable[key] for key in ("name", "label", "multi", "allValue", "refresh")] == [
            name, name.title(), True, ".+", 2]
        assert variable["datasource"]["uid"] == "${datasource}"
    assert board["editable"] is False
    assert all(set(board["links"][0]["tags"]) <= set(other["tags"]) for other in BOARDS.values())


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_panels_are_distinct_and_fit_the_grid(board):
    cells = [(x, y) for place in (panel["gridPos"] for panel in board["panels"])
             for x in range(place["x"], place["x"] + place["w"]) for y in range(place["y"], place["y"] + place["h"])]
    assert len(cells) == len(set(cells)) and max(x for x, _ in cells) < 24
    for key in ("id", "title"):
        assert len({panel[key] for panel in board["panels"]}) == len(board["panels"])


def test_each_panel_follows_the_dashboard_linters_rules():
    for key, panel in PANELS.items():
        assert panel["title"] and panel["description"], key
        assert panel["fieldConfig"]["defaults"]["unit"] in ("locale", "percentunit", "cps", "s"), key
        assert panel["datasource"]["uid"] == "${datasource}", key
        assert ":" not in QUERIES[key], f"{key} needs a recording rule"
        for function, metric, matchers, window in SELECTOR.findall(QUERIES[key]):
            hosts = ".+" if metric == "rdma_cm_address_info" else "$instance"  # a peer is any host
            assert matchers.startswith(f'{{job=~"$job", instance=~"{hosts}"'), key
            if metric.endswith(("_total", "_bucket")):
                assert (function, window) in (("rate(", "[$__rate_interval]"), ("increase(", "[$__range]")), key
