"""Turns a rendered chart into OCI bundles, as the kubelet and a container runtime would.

Nothing is granted that the chart does not ask for. AppArmor and SELinux are not applied.
"""
import base64
import json
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ROOTFS = "/run/image"  # in the guest
SECCOMP = Path("/usr/share/containers/seccomp.json")  # CRI-O's and podman's default profile
EVERY_CAPABILITY = ["CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "IPC_LOCK", "NET_ADMIN", "NET_RAW",
                    "SETGID", "SETUID", "SYSLOG", "SYS_ADMIN", "SYS_NICE", "SYS_PTRACE",
                    "SYS_RESOURCE"]  # that could matter here
MASKED = ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/sched_debug", "/sys/firmware"]
READ_ONLY = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"]


def seccomp(capabilities: list[str]) -> Json:
    def applies(rule: Json) -> bool:
        return ("amd64" in rule["includes"].get("arches", ["amd64"]) and
                set(rule["includes"].get("caps", [])) <= set(capabilities) and
                not set(rule["excludes"].get("caps", [])) & set(capabilities))

    profile = json.loads(SECCOMP.read_text())
    return {"defaultAction": profile["defaultAction"], "defaultErrnoRet": profile["defaultErrnoRet"],
            "syscalls": [{key: rule[key] for key in ("names", "action", "args", "errnoRet") if rule.get(key)}
                         for rule in profile["syscalls"] if applies(rule)]}


def volume_sources(pod: Json, secrets: Json, directory: Path) -> tuple[dict[str, str], list[str]]:
    """Each volume's path in the guest, and the commands that make those paths there."""
    paths, commands = {}, []
    for volume in pod["volumes"]:
        name = volume["name"]
        if "hostPath" in volume:
            paths[name] = volume["hostPath"]["path"]
            if volume["hostPath"]["type"] == "DirectoryOrCreate":
                commands.append(f"mkdir -p {paths[name]}")
        elif "emptyDir" in volume:
            paths[name] = f"/var/lib/kubelet/{directory.name}/{name}"
            commands.append(f"mkdir -p -m 777 {paths[name]}")
        else:
            paths[name] = str(directory / name)
            (directory / name).mkdir(parents=True)
            for source in volume["projected"]["sources"]:
                for file, content in secrets[source["secret"]["name"]].items():
                    (directory / name / file).write_bytes(base64.b64decode(content))
    return paths, commands


def runtime_config(pod: Json, container: Json, image: Json, volumes: dict[str, str], cgroup: str) -> Json:
    context = pod["securityContext"] | container["securityContext"]
    privileged = context.get("privileged", False)
    assert privileged or context["capabilities"]["drop"] == ["ALL"]
    granted = [f"CAP_{name}" for name in (EVERY_CAPABILITY if privileged else context["capabilities"].get("add", []))]
    shared = {"network": pod.get("hostNetwork"), "pid": pod.get("hostPID"), "ipc": pod.get("hostIPC"),
              "uts": pod.get("hostNetwork"), "cgroup": privileged, "mount": False}

    def mount(destination: str, kind: str, source: str, *options: str) -> Json:
        return {"destination": destination, "type": kind, "source": source, "options": options}

    linux = {"namespaces": [{"type": name} for name in shared if not shared[name]], "cgroupsPath": cgroup,
             "resources": {"devices": [{"allow": privileged, "access": "rwm"}]}}
    if privileged:
        linux["devices"] = [{"path": "/dev/kmsg", "type": "c", "major": 1, "minor": 11, "fileMode": 0o644}]
    else:
        assert context["seccompProfile"] == {"type": "RuntimeDefault"}
        linux |= {"seccomp": seccomp(granted), "maskedPaths": MASKED, "readonlyPaths": READ_ONLY}
    return {
        "ociVersion": "1.0.2", "root": {"path": ROOTFS, "readonly": context.get("readOnlyRootFilesystem", False)},
        "process": {"args": container.get("command", image["Entrypoint"]) + container.get("args", []), "cwd": "/",
                    "env": image["Env"], "user": {"uid": context["runAsUser"], "gid": context["runAsGroup"]},
                    "capabilities": dict.fromkeys(("bounding", "permitted", "effective"), granted),
                    "noNewPrivileges": not context.get("allowPrivilegeEscalation", True)},
        "mounts": [mount("/proc", "proc", "proc"), mount("/dev", "tmpfs", "tmpfs", "mode=755"),
                   mount("/dev/shm", "tmpfs", "shm", "mode=1777", "size=64m"),
                   mount("/sys", "sysfs", "sysfs", "rw" if privileged else "ro"),
                   *(mount(each["mountPath"], "bind", volumes[each["name"]], "rbind",
                           "ro" if each.get("readOnly") else "rw") for each in container["volumeMounts"])],
        "linux": linux}


def write_bundles(objects: list[Json], image: Json, directory: Path) -> None:
    """Writes directory/CONTAINER/config.json for each container, and directory/volumes.sh."""
    secrets = {each["metadata"]["name"]: each["data"] for each in objects if each["kind"] == "Secret"}
    commands = []
    for daemon_set in (each for each in objects if each["kind"] == "DaemonSet"):
        name, pod = daemon_set["metadata"]["name"], daemon_set["spec"]["template"]["spec"]
        volumes, making = volume_sources(pod, secrets, directory / name)
        commands += making
        for container in pod.get("initContainers", []) + pod["containers"]:
            config = runtime_config(pod, container, image, volumes, f"/kubepods/{name}/{container['name']}")
            (directory / container["name"]).mkdir()
            (directory / container["name"] / "config.json").write_text(json.dumps(config))
    (directory / "volumes.sh").write_text("\n".join(commands))
