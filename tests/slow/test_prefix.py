"""A clone, installed under a prefix of its own, with the clone and its build gone."""
import os
import shutil
import subprocess

import pytest

from installed_fleet import assert_explains_a_killed_rank
from lab.guest import Guest
from support import ROOT, Metrics


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(directory):
    clone, staging, prefix = directory / "clone", directory / "staging", directory / "prefix"
    run("git", "clone", ROOT.as_uri(), clone)
    run("meson", "setup", "build", f"--prefix={prefix}", "-Dbuildtype=plain",
        "-Dunity=off", cwd=clone)  # shows that each file includes what it needs
    run("meson", "install", "-C", "build", f"--destdir={staging}", cwd=clone)
    (staging / prefix.relative_to("/")).rename(prefix)
    shutil.rmtree(clone)
    return prefix


@pytest.fixture(scope="module")
def hello(directory, prefix):
    """The installed example, built as a program outside the tree."""
    environment = {**os.environ, "PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig")))}
    flags = run("pkg-config", "--cflags", "--libs", "cmwatch-engine", env=environment).split()
    libdir = run("pkg-config", "--variable=libdir", "cmwatch-engine", env=environment).strip()
    run("c++", "-std=c++20", next(prefix.rglob("hello.cpp")), *flags, f"-Wl,-rpath,{libdir}", "-o", directory / "hello")
    return directory / "hello"


def test_nothing_is_installed_outside_the_prefix(directory, prefix):
    assert [path for path in (directory / "staging").rglob("*") if not path.is_dir()] == []


def test_the_example_configuration_is_valid(prefix):
    run(prefix / "bin/cmwatch", "agent", "--check-config", "--config", next(prefix.rglob("config.json")))


@pytest.mark.parametrize("words, expected", [("cmwatch ker", "kernel-probe"), ("cmwatch pro", "prober"),
                                             ("cmwatch ping --cm", "--cm-retries"), ("cmwatch bun", "bundle"),
                                             ("cmwatch connections --j", "--job"), ("cmwatch status --w", "--watch"),
                                             ("cmwatch acc", "accept"), ("cmwatch analyze --format h", "html")])
def test_completion(prefix, words, expected):
    script = f"""source {prefix}/share/bash-completion/completions/cmwatch
        COMP_WORDS=({words}) COMP_CWORD={words.count(" ")}
        _cmwatch {prefix}/bin/cmwatch "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    assert run("bash", "-c", script).split() == [expected]


def test_it_explains_a_killed_rank_across_four_hosts(prefix, monkeypatch):
    assert_explains_a_killed_rank(prefix / "bin/cmwatch", monkeypatch)


def test_the_main_job_runs_from_the_prefix(directory, prefix, hello):
    """Without the kernel probe, so every count has come through the installed libraries and LTTng."""
    script = f"""set -e
        PATH={prefix}/bin:$PATH
        metrics() {{ curl --silent --fail http://127.0.0.1:10987/metrics; }}
        cmwatch agent --no-kernel &
        until metrics | grep '^cmwatch_source_up.*lttng.* 1$' >/dev/null; do sleep 0.5; done
        {hello} 192.0.2.1
        cmwatch ping 192.0.2.1 --port 9 || true
        cmwatch run -- rping -c -a 192.0.2.1 -p 9 || true
        until metrics | grep '^rdma_cm_connects_total.*rejected.* 2$' >/dev/null; do sleep 0.5; done
        metrics
    """
    with Guest(readable=[directory]).start(script) as machine:
        assert machine.wait(180) == 0, machine.log()
        log = machine.log()
    assert "received hello on rxe0" in log
    assert Metrics(log).by("rdma_cm_connects_total", "side", "outcome") == {
        ("active", "established"): 1, ("passive", "established"): 1, ("active", "rejected"): 2}
