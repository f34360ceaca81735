// What one line of a log says, and the dialect that reads it. A dialect sees one line and remembers nothing.
#pragma once

#include <optional>
#include <string_view>

#include "probes/events/log_signs.h"

// How a line stands to its neighbours from the same program and instance. Rule files use the names.
// clang-format off
#define CMWATCH_ROLES(X) \
  X(first)          /* begins a failure */ \
  X(closing)        /* a vaguer line about the failure before it, which may also come alone */ \
  X(echo)           /* the same, but any number may follow */ \
  X(sequel)         /* only adds a name or a note to the failure before it */ \
  X(effect)         /* counts only if this instance has failed before */ \
  X(repeats)        /* `count` more of the last line from this site */ \
  X(opened)         /* names the instance's peer or device for the lines to come */ \
  X(forgets)        /* the instance's name is free again */ \
  X(hint)           /* trouble that may have nothing to do with RDMA */ \
  X(unclear)        /* an RDMA error that the dialect cannot read */ \
  X(doubt)          /* counts only if an effect follows */ \
  X(root_cause)     /* the next process that is named ended first */ \
  X(names_host)     /* of the next statement */ \
  X(found_device)   /* it is read as a first, and the devices that would not open before it do not matter */ \
  X(dump_begins)    /* of a failed CQE */ \
  X(dump_ends)      /* with its status */ \
  X(harmless) \
  X(destroy_timeout) \
  X(destroy_timeouts_suppressed) \
  X(remark)         /* this and the rest are about the whole job. It is worth a note, and is no fault */ \
  X(connected)      /* a rank, of `count`, has set its connections up */ \
  X(places_rank)    /* on its host, or on the one that was named last */ \
  X(names_last_host) /* that of the failure before it */ \
  X(enqueued)       /* the last collective that a rank has entered */ \
  X(excuses)        /* the next exception ends nothing */ \
  X(finished)       /* the job's final result */
#define CMWATCH_SPEAKERS(X) X(consumer) X(driver) X(job)
// clang-format on

namespace cmwatch {
CMWATCH_NAMED_ENUM(LineRole, CMWATCH_ROLES);
CMWATCH_NAMED_ENUM(Speaker, CMWATCH_SPEAKERS);
}  // namespace cmwatch

namespace cmwatch::dialect {

using Role = LineRole;
inline constexpr int kNoRank = -1;

// Its text points into the line, or into its dialect.
struct Statement {
  std::string_view program{};  // or the kernel module
  Side side = Side::active;
  std::string_view instance{};  // "nvme0"
  std::string_view site{};      // the same for lines that repeat each other
  std::string_view host{};
  std::uint32_t pid = 0;
  std::string_view source{};
  std::string_view peer{};  // an address or a host's name
  std::string_view port{};
  int peer_lid = 0;
  int rank = kNoRank;
  int group_rank = kNoRank;  // in a communicator, or among a launcher's tasks
  int peer_rank = kNoRank;
  std::string_view device{};
  Role role = Role::harmless;
  Sign sign = Sign::attempt_unclear;
  Outcome outcome = Outcome::connect_error;
  int status = 0;
  std::int64_t count = 1;
  std::uint64_t object = 0;  // an id, or a collective's number
  std::string note{};
  std::string advice{};
  std::string_view quote{};  // if not the whole line
  VerbsCall call = VerbsCall::unknown;
  std::uint32_t caller = 0;  // the process that a driver acted for
  bool is_guess = false;
  bool is_timed_by_gap = false;  // such failures come one at a time, and only from the four CM errors

  bool operator==(const Statement&) const = default;

  // Each returns a changed copy.
  Statement as(Role new_role) const;
  Statement guessed() const;
  Statement says(Sign new_sign, int new_status = 0) const;
  Statement failed(VerbsCall new_call, int error) const;
  Statement attempt(Outcome new_outcome, int new_status) const;
  Statement rejected(RejectReason reason) const { return attempt(Outcome::rejected, number(reason)); }
  Statement completion(int new_status) const;
  Statement async_event(AsyncEvent type) const;
  std::optional<Statement> cm_event(std::optional<CmEvent> event, int new_status) const;
  Statement to(std::string_view new_peer) const;
  Statement to_endpoint(std::string_view endpoint) const;  // with its port; IPv6 may lack its brackets
  Statement on(std::string_view new_device) const;
  Statement noting(std::string_view new_note, std::string_view end = {}) const;
  Statement advising(std::string_view new_advice) const;
};

using Parsed = std::optional<Statement>;

// Keywords are separated by '|' and have five characters or more. A line is offered only to
// the dialects whose keywords it has, so a keyword that is common in healthy logs, or starts like one, costs time.
struct Dialect {
  Speaker speaker;
  Parsed (*parse)(std::string_view message);
  std::string_view keywords;
  std::string_view later_keywords{};  // of lines that matter only once the dialect has seen a failure
  std::string_view opening{};         // of the kernel's lines, since a user can put any words inside one
};

}  // namespace cmwatch::dialect
