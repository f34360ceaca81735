"""The commands and files that the manual shows work as they are written. Other tests run its longer recipes."""
import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from support import CMWATCH, ROOT, blocks, cmwatch, documented

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"), *ROOT.glob("dashboards/runbooks/*.md")]


def shell(script, **variables):
    environment = {**os.environ, "PATH": f"{os.path.dirname(CMWATCH)}:{os.environ['PATH']}", **variables}
    return subprocess.run(["bash", "-ec", script], env=environment, check=True, capture_output=True, text=True).stdout


def commands():
    for page in PAGES:
        shown = re.findall(r"(?:^|`|\$ |\| |sudo |-- )cmwatch ([a-z][a-z-]+)([^`|\n]*)", page.read_text(), re.M)
        for command, rest in shown:
            yield page.name, command, re.findall(r"(?<= )--[a-z-]+", rest.partition(" -- ")[0])


def test_each_command_and_flag_exists():
    shown = [each for each in commands() if each[1] not in ("watches", "report")]  # prose, and a report's header
    helps = {command: cmwatch(command, "--help", status=None).stdout for _, command, _ in shown}
    assert len(shown) > 100
    assert [(page, command, flags) for page, command, flags in shown if f"cmwatch {command} " not in helps[command]
            or not set(flags) <= set(re.findall(r"--[a-z-]+", helps[command]))] == []


def test_the_readmes_log_gives_the_lines_that_it_shows():
    (example,) = (block for block in blocks("README.md", "") if block.startswith("$ cmwatch analyze"))
    command, _, shown = example.removeprefix("$ ").partition("\nEOF\n")
    assert set(shown.splitlines()) <= set(shell(f"{command}\nEOF\n").splitlines())


@pytest.mark.parametrize("page", ["configuration.md", "agent.md", "fleet.md", "prober.md"])
def test_each_configuration_is_valid(page, tmp_path):
    assert (examples := blocks(f"docs/{page}", "json"))
    password = shell("openssl passwd -6 secret").strip()
    shell(f"cd {tmp_path} && openssl req -x509 -newkey ed25519 -nodes -subj /CN=host -keyout host.key -out host.crt")
    for text in (each for each in examples if '"version"' not in each):
        text = text.replace("THE OUTPUT OF openssl passwd -6", password).replace("/etc/cmwatch", str(tmp_path))
        (tmp_path / "config.json").write_text(text)
        cmwatch("agent", "--check-config", "--config", tmp_path / "config.json")


def test_the_rule_for_a_sites_own_log_reads_its_example(tmp_path):
    (rules,) = blocks("docs/logs.md", "json")
    (tmp_path / "myfs.json").write_text(rules)
    report = shell('echo "$LINE" | cmwatch analyze -', CMWATCH_DIALECTS=str(tmp_path),
                   LINE=json.loads(rules)["rules"][0]["example"])
    assert "timed_out, suspected" in report and "heck the server 192.0.2.9" in report


def test_the_rules_are_copied_with_links_that_work_in_a_page(tmp_path):
    shutil.copytree(ROOT / "dashboards", tmp_path / "installed", ignore=shutil.ignore_patterns("generator"))
    shell(documented("alerts.md", "for rules").replace("in /usr/share/cmwatch/dashboards", f"in {tmp_path}/installed")
          .replace("/etc/prometheus", str(tmp_path)))
    links = [link for file in tmp_path.glob("*.rules.yml") for group in yaml.safe_load(file.read_text())["groups"]
             for rule in group["rules"] for key, link in rule.get("annotations", {}).items() if key.endswith("_url")]
    assert links and all(link.startswith("https://") for link in links)


def test_two_hosts_on_two_rails_make_four_probes(tmp_path):
    shell(documented("fleet.md", "/usr/share").replace("/usr/share/cmwatch", str(ROOT))
          .replace("/etc/prometheus", str(tmp_path)))
    assert len(json.loads((tmp_path / "rdma-mesh.json").read_text())) == 4
