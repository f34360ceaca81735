"""An installed cmwatch on the lab's four hosts, set up as the manual says."""
import json
import time

from four_hosts import hosts
from four_hosts.faults import SETTLED
from support import documented

# The lab's /etc is read-only, and its agents began with a configuration that asks for no password.
OWN_ETC = """set -e
    modprobe overlay && mkdir -p /tmp/etc/{upper,work} && cp -a /etc/{hosts,slurm} /tmp/etc/upper
    mount -t overlay -o lowerdir=/etc,upperdir=/tmp/etc/upper,workdir=/tmp/etc/work etc /etc
    mkdir -p /etc/cmwatch"""
RESTART = """agent=$(ss -Hltnp 'sport = 10987' | grep -oP 'pid=\\K[0-9]+')
    kill "$agent" && while pgrep -x cmwatch >/dev/null; do sleep 0.5; done
    setsid cmwatch agent >>"$CMWATCH_PAIR/agent.log" 2>&1 &
    until cmwatch status --format json | grep -q '"qps": *2'; do sleep 1; done"""


def assert_explains_a_killed_rank(program, monkeypatch):
    monkeypatch.setattr(hosts, "CMWATCH", program)
    with hosts.running_cluster() as cluster:
        everyone, asking, victim = cluster.hosts.values(), cluster.controller, cluster.hosts[3]
        assert asking.run("bash", "-c", "command -v cmwatch").strip() == str(program)
        hosts.on_each(everyone, OWN_ETC)
        asking.run("sh", "-ec", documented("install.md", "password=") + f"cp /etc/cmwatch/config.json {cluster.shared}")
        hosts.on_each(everyone, f"cp {cluster.shared}/config.json /etc/cmwatch\n{RESTART}")

        job = cluster.submit(shape="all", on_error="abort").await_running()
        victim.run("kill", "-KILL", job.pid_on(victim))
        time.sleep(SETTLED)
        job.cancel()
        explain = "cmwatch", "explain", "--job", job.record()[0]
        print(asking.run(*explain))
        report = json.loads(asking.run("sh", "-c", '"$@" --format json 2>/dev/null', "sh", *explain))
        conclusion = report["conclusion"]
        assert [(each["host"], each["pid"]) for each in conclusion["culprits"]] == [(victim.name, job.pid_on(victim))]
        assert (conclusion["outcome"], conclusion["drain"], conclusion["hosts_seen"]) == ("application", [], 4)
        assert "/etc/cmwatch/credentials" in victim.run(*explain)
