// What one line of a log says, and the dialect that reads it. A dialect sees one line and remembers nothing.
#pragma once

#include <optional>
#include <string_view>

#include "probes/events/log_signs.h"

namespace cmwatch::dialect {

// How a line stands to its neighbours from the same program and instance.
enum class Role : std::uint8_t {
  first,         // begins a failure
  closing,       // a vaguer line about the failure before it, which may also come alone
  echo,          // the same, but any number may follow
  sequel,        // only adds a name or a note to the failure before it
  effect,        // counts only if this instance has failed before
  repeats,       // `count` more of the last line from this site
  opened,        // names the instance's peer or device for the lines to come
  forgets,       // the instance's name is free again
  hint,          // trouble that may have nothing to do with RDMA
  unclear,       // an RDMA error that the dialect cannot read
  doubt,         // counts only if an effect follows
  root_cause,    // the next process that is named ended first
  names_host,    // of the next statement
  found_device,  // it is read as a first, and the devices that would not open before it do not matter
  dump_begins,   // of a failed CQE
  dump_ends,     // with its status
  harmless,
  destroy_timeout,
  destroy_timeouts_suppressed,
};

// Its text points into the line, or is a literal.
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
  std::string_view device{};
  Role role = Role::harmless;
  Sign sign = Sign::attempt_unclear;
  Outcome outcome = Outcome::connect_error;
  int status = 0;
  std::int64_t count = 1;
  std::uint64_t object = 0;
  std::string_view note{};
  std::string_view note_end{};  // follows the note
  std::string_view advice{};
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

enum class Speaker : std::uint8_t { consumer, driver, job };

// Keywords are separated by '|' and have five characters or more. A line is offered only to
// the dialects whose keywords it has, so a keyword that is common in healthy logs, or starts like one, costs time.
struct Dialect {
  Speaker speaker;
  Parsed (*parse)(std::string_view message);
  std::string_view keywords;
  std::string_view later_keywords{};  // of lines that matter only once the dialect has seen a failure
  std::string_view healthy_mark{};    // shows that a file without errors is this program's log
  // How the kernel's lines begin, since a user can put any words inside one. '#' stands for digits, '*' for a module's
  // name, and '@' for a PCI address.
  std::string_view openings{};
};

}  // namespace cmwatch::dialect
