"""SIMULATED history for many hosts, with the series of one real agent and a few planted faults."""
import re
import subprocess
import time

DEVICE = "mlx5_0"
MINUTES_AHEAD = 6
BAD_DEVICE_HOST, STUCK_HOST, BLIND_HOST, LOSSY_HOST, DOWN_HOST = "node417", "node612", "node033", "node850", "node999"
UNPLUGGED_HOST, SLOW_JOBS_HOST, PAUSED_HOST = "node701", "node702", "node703"
DEAD_PEER = "198.18.3.7"
DEAD_ADDRESS = "rdma_cm_address_info", f'device="{DEVICE}",address="{DEAD_PEER}"', 1
CALLERS_OF_DEAD_PEER = [f"node{number}" for number in range(100, 140)]
SERIES = re.compile(r"^(\w+)(?:{(.*)})? \S+$", re.M)
QP_SERIES = [*(("rdma_cm_qps", f'device="{DEVICE}",state="{state}"') for state in ("ready", "error")),
             *(("rdma_cm_qp_failures_total", f'device="{DEVICE}",cause="{cause}"')
               for cause in ("setup", "retry_exceeded", "rnr_retry_exceeded", "other")),
             ("rdma_cm_faults_active", f'device="{DEVICE}",blame="local_device",cause="paused"')]


def connects(outcome):
    return "rdma_cm_connects_total", f'device="{DEVICE}"', 'side="active"', f'outcome="{outcome}"'


def rejects(reason):
    return "rdma_cm_rejects_total", f'device="{DEVICE}"', 'side="active"', f'reason="{reason}"'


def fault(blame, cause):
    return "rdma_cm_faults_active", f'device="{DEVICE}"', f'blame="{blame}"', f'cause="{cause}"'


def qp_failures(cause):
    return "rdma_cm_qp_failures_total", f'device="{DEVICE}"', f'cause="{cause}"'


# (metric, labels...): a gauge's value, or a counter's growth in a minute. The rest are 0.
# A healthy host loses a fifth of its attempts to connection races, and has the odd real failure.
HEALTHY = {connects("established"): 400, connects("rejected"): 101, rejects("consumer_defined"): 100,
           rejects("invalid_service_id"): 1, ("rdma_cm_messages_sent_total", 'message="req"'): 500,
           ("rdma_cm_messages_retried_total", 'message="req"'): 3, ("rdma_cm_device_info",): 1,
           ("rdma_cm_connections", f'device="{DEVICE}"', 'state="established"'): 64,
           ("rdma_cm_port_up",): 1, ("rdma_cm_qps", f'device="{DEVICE}"', 'state="ready"'): 64,
           ("cmwatch_coverage",): 2, ("cmwatch_source_up",): 1, ("cmwatch_build_info",): 1, ("up",): 1}
FAULTS = {BAD_DEVICE_HOST: {connects("route_error"): 300},
          STUCK_HOST: {("rdma_cm_destroy_timeouts_total", f'device="{DEVICE}"', 'cause="kernel"'): 18,
                       ("rdma_cm_destroys_stuck", f'device="{DEVICE}"', 'cause="kernel"'): 3},
          BLIND_HOST: {("cmwatch_coverage", 'signal="connections"'): 0},
          LOSSY_HOST: {("cmwatch_events_lost_total", 'source="lttng"'): 50},
          UNPLUGGED_HOST: {fault("local_device", "port_down"): 1, ("rdma_cm_port_up",): 0,
                           ("rdma_cm_device_health",): 2,
                           qp_failures("retry_exceeded"): 5, ("rdma_cm_send_errors_total", 'status="wr_flush_err"'): 6},
          PAUSED_HOST: {fault("local_device", "paused"): 1, ("rdma_cm_device_health",): 1},
          SLOW_JOBS_HOST: {qp_failures("rnr_retry_exceeded"): 1},
          **{host: {connects("unreachable"): 2, fault("peer_or_path", "silent"): 1, qp_failures("setup"): 0.2}
             for host in CALLERS_OF_DEAD_PEER}}


def with_values(series, values):
    def value(name, labels):
        matches = [value for (metric, *wanted), value in values.items()
                   if metric == name and all(label in labels for label in wanted)]
        return matches[-1] if matches else 0
    return [(name, labels, value(name, labels)) for name, labels in series]


def peer_failures(number, host):
    failing = [(f"198.18.9.{number % 250}", "unreachable", 1)]  # each of these fails for only four hosts
    if host == BAD_DEVICE_HOST:
        failing += [(f"198.18.1.{peer}", "route_error", 3) for peer in range(100)]
    if host in CALLERS_OF_DEAD_PEER:
        failing += [(DEAD_PEER, "unreachable", 2)]
    return [("rdma_cm_peer_failures_total", f'device="{DEVICE}",peer="{peer}",outcome="{outcome}"', growth)
            for peer, outcome, growth in failing]


def outages(host):
    silent = [DEAD_PEER] * (host in CALLERS_OF_DEAD_PEER)
    lost = silent + [f"198.18.2.{peer}" for peer in range(50) if host == UNPLUGGED_HOST]
    return [(metric, f'device="{DEVICE}",peer="{peer}"', 1)
            for metric, peers in (("rdma_cm_peer_silent", silent), ("rdma_cm_connections_lost_total", lost))
            for peer in peers]


def all_faults(number, host):
    return FAULTS.get(host, {}), peer_failures(number, host) + outages(host), host == DOWN_HOST


def backfill(directory, page, hosts, minutes, step, planted=all_faults):
    """Writes directory/tsdb, and returns its number of series. Histograms are left out: no fleet query reads them.

    `planted` gives a host's values that are not HEALTHY, its further series, and whether it is down. The history goes
    on for MINUTES_AHEAD from now, so that a query gets the same answer however late it is asked.
    """
    series = [(name, labels) for name, labels in SERIES.findall(page.replace('"rxe0"', f'"{DEVICE}"') + "\nup 1\n")
              if not re.search("_duration_|(peer|owner|call)_failures_total|address_info", name)]
    series = list(dict.fromkeys(series + QP_SERIES))
    healthy = with_values(series, HEALTHY)

    def of_host(number):
        values, further, is_down = planted(number, host := f"node{number:03}")
        own = (with_values(series, HEALTHY | values) if values else healthy) + further
        return host, [("up", "", 0), DEAD_ADDRESS] if is_down else own

    return write_history(directory, map(of_host, range(hosts)), minutes, step)


def write_history(directory, hosts, minutes, step):
    """`hosts` yields each name with its (metric, labels, value)."""
    ages = range(0, 60 * (minutes + MINUTES_AHEAD) + 1, step)
    start = int(time.time()) - 60 * minutes
    samples = {}
    count = 0
    with (directory / "history").open("w") as history:
        for host, own in hosts:
            for name, labels, value in own:
                key = name.endswith("_total"), value
                if key not in samples:
                    samples[key] = ["", *(f" {value * age / 60 if key[0] else value} {start + age}\n" for age in ages)]
                history.write(f'{name}{{job="cmwatch",instance="{host}"{labels and ","}{labels}}}'.join(samples[key]))
                count += 1
        history.write("# EOF\n")
    subprocess.run(["promtool", "tsdb", "create-blocks-from", "--quiet", "openmetrics", directory / "history",
                    directory / "tsdb"], check=True)
    (directory / "history").unlink()
    return count
