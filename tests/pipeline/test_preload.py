"""The preload library and `cmwatch run` where no RDMA device is needed. The lab has the rest."""
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import BUILD, CMWATCH, cmwatch

SHIM = BUILD / "probes/preload/libcmwatch-preload.so"
PRELOADED = {**os.environ, "LD_PRELOAD": str(SHIM)}
CM_1_0 = """accept ack_cm_event bind_addr connect create_ep create_id create_qp create_qp_ex destroy_ep destroy_id
    disconnect get_cm_event get_request join_multicast listen migrate_id reject resolve_addr resolve_route"""
EXPORTS = {*(f"rdma_{name}@@RDMACM_1.0" for name in CM_1_0.split()), "rdma_join_multicast_ex@@RDMACM_1.1",
           "rdma_establish@@RDMACM_1.2", "rdma_reject_ece@@RDMACM_1.3", "ibv_get_async_event@@IBVERBS_1.1",
           "close", "close_range", "closefrom"}

# Prints whether LTTng is loaded before and after a first CM call, the call's result, and its time.
FIRST_CALL = """
import ctypes, os, time
ctypes.CDLL("librdmacm.so.1", ctypes.RTLD_GLOBAL)
def loaded(): return "liblttng-ust" in open("/proc/self/maps").read()
before, began = loaded(), time.monotonic()
result = ctypes.CDLL(None, use_errno=True).rdma_create_id(None, ctypes.byref(ctypes.c_void_p()), None, 0x106)
print(before, loaded(), result, ctypes.get_errno(), time.monotonic() - began, flush=True)
if os.fork() == 0: os._exit(0)
os.wait()
"""


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60, **options).stdout


def first_call(environment):
    return output(sys.executable, "-c", FIRST_CALL, env=environment).split()


def needed(library):
    return {name.split(".so")[0] for name in re.findall(r"NEEDED +(\S+)", output("objdump", "-p", library))}


def test_the_exports_are_the_listed_ones():
    symbols = (line.split() for line in output("nm", "-D", "--defined-only", SHIM).splitlines())
    assert {name for _, kind, name in symbols if kind != "A"} == EXPORTS


def test_what_loads_into_applications_links_little():
    assert needed(SHIM) == {"libc"}
    allowed = {"libc", "libm", "libstdc++", "libgcc_s", "ld-linux-x86-64", "ld-linux-aarch64", "liblttng-ust",
               "liblttng-ust-common", "librdmacm", "libibverbs", "libcmwatch-runtime"}
    for library in ("preload/libcmwatch-probe.so", "runtime/libcmwatch-runtime.so", "runtime/libcmwatch-provider.so",
                    "engine/libcmwatch-engine.so"):
        assert needed(BUILD / "probes" / library) <= allowed


def test_lttng_loads_at_the_first_cm_call_and_its_result_is_untouched():
    plain, probed = first_call(os.environ), first_call(PRELOADED)
    assert (plain[:2], probed[:2]) == (["False", "False"], ["False", "True"])
    assert probed[2:4] == plain[2:4]


def test_fork_works_beside_lttngs_own_wrapper():
    assert first_call({**os.environ, "LD_PRELOAD": f"liblttng-ust-fork.so.1:{SHIM}"})[1] == "True"


def test_a_missing_probe_leaves_the_program_working(tmp_path):
    alone = shutil.copy(SHIM, tmp_path)
    assert first_call({**os.environ, "LD_PRELOAD": alone})[:4] == first_call(os.environ)[:4]


def test_a_stopped_session_daemon_is_not_waited_for(tmp_path):
    pid_file = tmp_path / "pid"
    subprocess.run(["lttng-sessiond", "--daemonize", "--no-kernel", f"--pidfile={pid_file}"], check=True)
    daemon = int(pid_file.read_text())
    try:
        os.kill(daemon, signal.SIGSTOP)
        assert min(float(first_call(PRELOADED)[4]) for _ in range(3)) < 1  # LTTng's own default is 3 s
    finally:
        os.kill(daemon, signal.SIGKILL)


@pytest.mark.parametrize("command, status", [
    (["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -SEGV $$"], -signal.SIGSEGV), (["no-such-program"], 127),
    (["/etc/passwd"], 126), ([], 2)])
def test_run_passes_on_the_status(command, status):
    cmwatch("run", "--", *command, status=status)


def test_run_keeps_arguments_streams_and_an_existing_preload():
    result = cmwatch("run", "--", "sh", "-c", 'cat; echo "$1" "$LD_PRELOAD"', "sh", "[a,b] --output", input="in\n",
                     env={**os.environ, "LD_PRELOAD": "libm.so.6"})
    assert result.stdout == f"in\n[a,b] --output libm.so.6:{SHIM}\n"
    assert "made no CM call" in result.stderr


def test_run_passes_on_a_signal_and_cleans_up(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("t")
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done"
    with subprocess.Popen([CMWATCH, "run", "--", "sh", "-c", script], stdout=subprocess.PIPE, text=True,
                          env={**os.environ, "TMPDIR": str(scratch)}) as run:
        assert run.stdout.readline() == "ready\n"
        run.terminate()
        assert run.wait(60) == 9
    assert not list(scratch.iterdir())


def test_run_refuses_to_mix_recordings(tmp_path):
    Path(tmp_path, "earlier").touch()
    assert "is not empty" in cmwatch("run", "--output", tmp_path, "--", "true", status=2).stderr
