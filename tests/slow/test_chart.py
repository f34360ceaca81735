"""The Helm chart, against a real kube-apiserver on loopback. There is no kubelet: test_image.py runs the containers."""
import base64
import contextlib
import json
import ssl
import subprocess
import urllib.error
import urllib.request

import pytest
import yaml

from pipeline.monitoring import BOARDS, RULE_FILES, free_port, write_yaml
from stand_ins import WELL, agent_with_status, with_fault
from support import CMWATCH, ROOT, wait_for

CHART = ROOT / "packaging/chart"
TOKEN = "for-this-test"
OPERATOR = "monitoring.coreos.com"
EVERYTHING = {
    **{part: {"enabled": True, "labels": {"release": "prometheus"}} for part in ("podMonitor", "prometheusRule")},
    "nodeCondition": {"enabled": True},
    "prober": {"enabled": True}, "dashboards": {"enabled": True}, "kernelProbe": {"privileged": True},
    "tlsSecret": "certificate", "priorityClassName": "system-node-critical", "nodeSelector": {"rdma": "true"},
    "config": {"limits": {"ids": 2000000}, "incidents": {"hook": ["/bin/echo", '{{ "a": b }}\n']}}}
DEVICE_PLUGIN = {"prober": {"enabled": True, "privileged": False, "resources": {"limits": {"rdma/hca": 1}}}}
VALUES = {"default": {}, "everything": EVERYTHING, "device-plugin": DEVICE_PLUGIN}


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


class Cluster:
    def __init__(self, directory, helm, url):
        self._directory, self._helm, self._url = directory, helm, url
        self._authority = directory / "apiserver.crt"
        self._kubeconfig = write_yaml(directory / "kubeconfig", {
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(self._authority)}}],
            "users": [{"name": "test", "user": {"token": TOKEN}}], "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]})

    def call(self, path, body=None, token=TOKEN, patches=False):
        kind = "application/merge-patch+json" if patches else "application/json"
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self._authority))
        request = urllib.request.Request(self._url + path, body and json.dumps(body).encode(),
                                         {"Authorization": f"Bearer {token}", "Content-Type": kind},
                                         method="PATCH" if patches else None)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(request, timeout=30) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise OSError(error.read().decode()) from None

    def check(self, token, node, state):
        """Runs `cmwatch check --for kubernetes` as a pod with that token would."""
        account = "/run/secrets/kubernetes.io/serviceaccount"
        script = f'mount -t tmpfs run /run; mkdir -p {account}; echo "$0" >{account}/token; cp "$1" {account}/ca.crt'
        environment = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": self._url.rpartition(":")[2],
                       "NODE_NAME": node, "PATH": "/usr/bin"}
        return subprocess.run(["unshare", "--mount", "sh", "-ec",
                               f"{script}; {CMWATCH} check --for kubernetes --state-dir {state}",
                               token, self._authority], env=environment, capture_output=True, text=True)

    def answers(self, path):
        with contextlib.suppress(OSError):
            return self.call(path)

    def helm(self, *arguments):
        run(self._helm, "--kubeconfig", self._kubeconfig, *arguments)

    def install(self, namespace, values):
        self.helm("upgrade", "--install", "cmwatch", CHART, "--namespace", namespace, "--create-namespace",
                  "--values", write_yaml(self._directory / "values.yml", values))

    def objects(self, namespace, api, plural):
        path = f"{api}/namespaces/{namespace}/{plural}?labelSelector=app.kubernetes.io/name=cmwatch"
        return {item["metadata"]["name"]: item for item in self.call(path)["items"]}


def any_object_of(kind):
    """The Prometheus Operator's kinds, without their schemas."""
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {"metadata": {"name": f"{plural}.{OPERATOR}"},
            "spec": {"group": OPERATOR, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                     "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}]}}


@pytest.fixture(scope="module")
def cluster(directory, kubernetes):
    etcd, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    key, tokens, log_path = directory / "accounts.key", directory / "tokens", directory / "log"
    run("openssl", "genrsa", "-out", key, "2048")
    tokens.write_text(f"{TOKEN},admin,1,system:masters\n")
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(log_path.open("w"))
        for command in (
                [kubernetes / "etcd", f"--data-dir={directory}/etcd", f"--listen-client-urls={etcd}",
                 f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peers}",
                 f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}"],
                [kubernetes / "kube-apiserver", f"--etcd-servers={etcd}", "--bind-address=127.0.0.1",
                 "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", f"--secure-port={port}",
                 f"--cert-dir={directory}", f"--token-auth-file={tokens}", "--authorization-mode=RBAC",
                 "--allow-privileged", "--service-cluster-ip-range=198.18.0.0/24", "--service-account-issuer=test",
                 f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"]):
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).kill)
        cluster = Cluster(directory, kubernetes / "helm", f"https://127.0.0.1:{port}")
        wait_for(lambda: cluster.answers("/apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical"), 120,
                 lambda: log_path.read_text()[-4000:])
        for kind in "PodMonitor", "PrometheusRule":
            cluster.call("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", any_object_of(kind))
            wait_for(lambda: cluster.answers(f"/apis/{OPERATOR}/v1/{kind.lower()}s"))
        yield cluster


@pytest.mark.parametrize("name", VALUES)
def test_helm_lint(kubernetes, tmp_path, name):
    run(kubernetes / "helm", "lint", "--strict", CHART, "--values", write_yaml(tmp_path / "values.yml", VALUES[name]))


@pytest.mark.parametrize("name, privileged", [("default", set()), ("everything", {"kernel-probe", "prober"}),
                                              ("device-plugin", set())])
def test_the_server_admits_each_pod(cluster, name, privileged):
    namespace = f"pods-{name}"
    cluster.install(namespace, VALUES[name])
    cluster.call(f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": "default"}})
    # As the DaemonSet controller would.
    pods = [cluster.call(f"/api/v1/namespaces/{namespace}/pods?fieldValidation=Strict",
                         {"metadata": {"name": pod}, "spec": each["spec"]["template"]["spec"]})
            for pod, each in cluster.objects(namespace, "/apis/apps/v1", "daemonsets").items()]
    containers = {each["name"]: each["securityContext"] for pod in pods for each in pod["spec"]["containers"]}
    assert set(containers) - {"node-condition"} == {"agent", "kernel-probe", *VALUES[name].keys() & {"prober"}}
    assert ("node-condition" in containers) == ("nodeCondition" in VALUES[name])
    assert {name for name, context in containers.items() if context.get("privileged")} == privileged
    assert containers["agent"]["capabilities"] == {"drop": ["ALL"]}


def test_an_upgrade_brings_the_shipped_files_and_uninstalling_takes_them_away(cluster):
    def objects(api, plural):
        return cluster.objects("upgraded", api, plural)

    cluster.install("upgraded", {})
    before = objects("/apis/apps/v1", "daemonsets")["cmwatch-agent"]["spec"]["template"]["metadata"]
    cluster.install("upgraded", EVERYTHING)
    after = objects("/apis/apps/v1", "daemonsets")["cmwatch-agent"]["spec"]["template"]
    assert after["metadata"]["annotations"] != before["annotations"], "a new configuration must restart the pods"
    config = json.loads(base64.b64decode(objects("/api/v1", "secrets")["cmwatch"]["data"]["config.json"]))
    assert config == EVERYTHING["config"] | {
        "tls": {"certificate": "/etc/cmwatch/tls.crt", "key": "/etc/cmwatch/tls.key"}}

    assert {name: each["spec"] for name, each in objects(f"/apis/{OPERATOR}/v1", "prometheusrules").items()} == {
        "cmwatch-" + path.name.removesuffix(".rules.yml"): yaml.safe_load(path.read_text()) for path in RULE_FILES}
    assert {name: json.loads(text) for each in objects("/api/v1", "configmaps").values()
            for name, text in each["data"].items()} == {f"cmwatch-{name}.json": BOARDS[name] for name in BOARDS}
    monitor = objects(f"/apis/{OPERATOR}/v1", "podmonitors")["cmwatch"]
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"] == after["metadata"]["labels"]
    assert (endpoint["port"], endpoint["scheme"]) == (after["spec"]["containers"][0]["ports"][0]["name"], "https")

    cluster.helm("uninstall", "cmwatch", "--namespace", "upgraded")
    assert objects("/apis/apps/v1", "daemonsets") == objects("/api/v1", "secrets") == {}


def test_the_node_condition_is_set_and_cleared_on_its_own_node_alone(cluster, tmp_path):
    def conditions(node):
        return {each["type"]: each["status"] for each in cluster.call(f"/api/v1/nodes/{node}")["status"]["conditions"]}

    cluster.install("condition", {"nodeCondition": {"enabled": True}})
    for node in "own", "other":
        cluster.call("/api/v1/nodes", {"metadata": {"name": node},
                                       "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    spec = cluster.objects("condition", "/apis/apps/v1", "daemonsets")["cmwatch-agent"]["spec"]["template"]["spec"]
    cluster.call("/api/v1/namespaces/condition/pods",
                 {"metadata": {"name": "agent"}, "spec": spec | {"nodeName": "own"}})
    token = cluster.call("/api/v1/namespaces/condition/serviceaccounts/cmwatch/token", {
        "spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "agent"}}})["status"]["token"]
    with agent_with_status(tmp_path, with_fault("port_down")):
        wait_for(lambda: cluster.check(token, "other", tmp_path).returncode == 1 and  # a policy takes a moment to apply
                 cluster.check(token, "own", tmp_path).returncode == 0,
                 describe=lambda: cluster.check(token, "own", tmp_path))
    assert conditions("own") == {"Ready": "True", "RdmaDeviceFault": "True"}
    with agent_with_status(tmp_path, WELL):
        before = conditions("other")
        assert [cluster.check(token, node, tmp_path).returncode for node in ("own", "other")] == [0, 1]
    assert (conditions("own"), conditions("other")) == ({"Ready": "True", "RdmaDeviceFault": "False"}, before)
    for change in ({"metadata": {"labels": {"gpu": "none"}}}, {"metadata": {"annotations": {"a": "b"}}},
                   {"status": {"capacity": {"cpu": "1"}}},
                   {"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.9"}]}}):
        with pytest.raises(OSError, match="only its own condition"):
            cluster.call("/api/v1/nodes/own/status", change, token, patches=True)
