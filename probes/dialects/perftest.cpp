// perftest (ib_write_bw and the like): src/perftest_communication.c and perftest_resources.c.
#include <cerrno>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

constexpr std::string_view kEmptyGid = "00:00:00:00:00:00:00:00:00:00:00:00:00:00:00:00";

// The server's address is the one argument that is not a flag's value.
std::string_view server_in(std::string_view arguments) {
  for (std::string_view before; !arguments.empty();) {
    const auto word = take_until(arguments, ' ');
    const bool is_address = word.size() >= 7 && word.find_first_not_of("0123456789.") == std::string_view::npos &&
                            word.find('.') != word.rfind('.');
    if (is_address && !contains(before, "_ip")) return word;
    before = word;
  }
  return {};
}

Parsed parse(std::string_view text) {
  const Statement perftest{.program = "perftest"};
  // "Failed status 12: wr_id", or since 2025 "Failed status-WORDS (12): wr_id"
  if (const auto rest = after(text, "Failed status"); contains(rest, "wr_id")) {
    const auto status = rest.starts_with('-') ? number_after(rest, "(") : leading_number(trim(rest));
    return status ? perftest.completion(*status) : perftest.as(Role::unclear);
  }
  // These give the event's number, and not its status.
  for (const std::string_view marker : {"Unexpected CM event bl blka", "unexpected CM event"}) {
    if (const auto event = number_after(text, marker)) return perftest.cm_event(to_enum<CmEvent>(*event), 0);
  }
  if (const auto rest = after(text, "Event: RDMA_CM_"); !rest.empty()) {
    return perftest.cm_event(cm_event_in(text), number_after(rest, "error:").value_or(0));
  }
  if (contains(text, "Failed to modify QP ") && contains(text, " to RTR"))
    return perftest.failed(VerbsCall::modify_qp, 0).as(Role::echo);
  // The GID is on the next line, which is joined to this one.
  if (const auto own = after(text, "local address: LID "); after(own, " GID: ").starts_with(kEmptyGid)) {
    return perftest.failed(VerbsCall::modify_qp, -ENODATA)
        .advising("choose, with -x, a GID that `cmwatch doctor` lists; a pod needs an interface of that adapter");
  }
  if (contains(text, " address: LID ")) return perftest.as(Role::harmless);
  if (contains(text, "Incompatibility issue with GID")) {
    return perftest.failed(VerbsCall::query_gid, 0)
        .noting("one end's GID is IPv4, and the other's IPv6")
        .advising("give both ends, with -x, the index of a RoCE v2 GID of the same IP version");
  }
  if (const auto server = word_after(text, "Couldn't connect to "); server.ends_with(":18515")) {
    return perftest.says(Sign::attempt_unclear)
        .to_endpoint(server)
        .advising("its own TCP connection failed, before any RDMA: start the server first, and open that TCP port");
  }
  if (contains(text, "Dual-port")) return perftest.on(word_after(after(text, "Device"), ":")).as(Role::opened);
  if (contains(text, "RDMA CM event error:")) return perftest.as(Role::hint);
  if (contains_any(text, {"Unable to perform rdma_", "Failed to handle RDMA CM", "Failed to connect RDMA CM",
                          "Failed to create RDMA CM"})) {
    return perftest.as(Role::sequel);
  }
  for (const std::string_view tool : {"ib_write_", "ib_read_", "ib_send_", "ib_atomic_"}) {
    if (const auto server = server_in(after(text, tool)); !server.empty()) return perftest.to(server).as(Role::opened);
  }
  return std::nullopt;
}

}  // namespace

const Dialect kPerftest{Speaker::job, parse,
                        "Failed status|expected CM event|Event: RDMA_CM_|modify QP |Dual-port|RDMA CM event error|"
                        "ib_write_|ib_read_|ib_send_|ib_atomic_|issue with GID|:18515|address: LID ",
                        "perform rdma_|RDMA CM "};

}  // namespace cmwatch::dialect
