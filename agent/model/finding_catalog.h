// Every kind of finding, worst first. Kinds are a public interface, and the log is limited for each separately.
#pragma once

#include <array>
#include <string_view>

#include "probes/events/names.h"

// X(kind, severity, headline, next check). "{}" in a headline stands for Finding::about. The next check of a failed
// attempt depends on its status, and comes from probes/events/status.h, which the engine shares.
// clang-format off
#define CMWATCH_FINDINGS(X) \
  X(destroy_timeout, error, "destroy timed out", kCheckDriver) \
  X(hung_task, error, "task hung in cm_destroy_id", kCheckDriver) \
  X(task_blocked, error, "task blocked in the RDMA core", "dump the blocked tasks (`echo w > /proc/sysrq-trigger`), and find the one that this waits for") \
  X(removal_held, error, "device removal is held up", "stop those processes, or have them close the device") \
  X(all_peers_failing, error, "no peer answers", "look for what they share: this host's switch port, VLAN, GIDs or firewall, or their own switch") \
  X(peer_down, error, "peer {} does not answer", "check that host and its link, and the path to it; this host's messages did leave") \
  X(driver_error, error, "the driver reported an error", "read the kernel log around that line") \
  X(send_error, error, "a CM message could not be sent", "suspect this host's adapter, driver or link, not the peer: read the kernel log") \
  X(qp_failed, error, "QP failed", "read the job's log and the kernel log; the job must reconnect") \
  X(connection_lost, error, "connection lost", "see the fault that it is an effect of") \
  X(qp_error, error, "QP failed", "read the kernel log for the driver's error; the job must reconnect") \
  X(device_removed, error, "device removed", "look in the kernel log for a driver reload, a firmware reset or a hot-unplug") \
  X(port_down, error, "{}", "check `rdma link`, the cable and the switch port") \
  X(listen_drop, error, "request dropped", "make the listener fetch events sooner, or raise its backlog and net.rdma_ucm.max_backlog") \
  X(unreachable, error, "peer unreachable", "") \
  X(connect_error, error, "connect failed", "") \
  X(addr_error, error, "address resolution failed", "") \
  X(route_error, error, "route resolution failed", "") \
  X(call_failed, warning, "{} failed", "check the address, the device, and the application's log") \
  X(connect_stalled, warning, "connect stalled", "check that the peer is up and that its server is accepting") \
  X(requests_stalled, warning, "requests stalled", "check the peer, and read its log") \
  X(disconnect_timeout, warning, "disconnect timed out", "check that the peer is up, and that its application handles DISCONNECTED") \
  X(neighbour_changed, warning, "established connection became unreachable", "read `ip neigh`: a new MAC is a failover or a duplicate address, and the job must reconnect; none means that the peer is out of reach") \
  X(retry_storm, warning, "CM retry storm", "look for dead peers, full listen backlogs on the servers, and packet loss") \
  X(rejected, warning, "connect rejected", "") \
  X(reject_explained, warning, "connect rejected after a failed call", "mend the cause of that error; the peer sees only consumer_defined (28)") \
  X(no_listener, warning, "request for a port that nobody listens on", "check that the server is running here (`rdma resource show cm_id`)") \
  X(stale_connection, warning, "a peer has restarted", "expect its old connections to end, and new ones to need a retry") \
  X(abandoned, warning, "connect abandoned", "") \
  X(slow_call, warning, "{} was slow", "lock contention and slow firmware look alike: see whether it grows with the callers") \
  X(events_lost, warning, "{}", "counts for this time are lower bounds; if it recurs, run `cmwatch doctor`") \
  X(source_down, warning, "source {} is down", "run `cmwatch doctor`") \
  X(device_moved, info, "device moved to another network namespace", "") \
  X(incident_end, info, "destroy timeouts ended", "the agent keeps the evidence under incidents/ in its state directory") \
  X(qp_event, info, "QP event", "nothing, if the application drained or closed this QP") \
  X(source_up, info, "source {} is back", "")

#define CMWATCH_SEVERITIES(X) X(info) X(warning) X(error)
// clang-format on

namespace cmwatch {

CMWATCH_NAMED_ENUM(Severity, CMWATCH_SEVERITIES);

#define CMWATCH_FIRST_ENUMERATOR(label, ...) label,
#define CMWATCH_FIRST_LABEL(label, ...) std::string_view{#label},
enum class FindingKind : std::uint8_t { CMWATCH_FINDINGS(CMWATCH_FIRST_ENUMERATOR) };
template <>
inline constexpr auto kNames<FindingKind> = std::array{CMWATCH_FINDINGS(CMWATCH_FIRST_LABEL)};

}  // namespace cmwatch
