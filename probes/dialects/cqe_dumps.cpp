#include "probes/dialects/cqe_dumps.h"

#include <algorithm>

#include "probes/events/text.h"

namespace cmwatch::dialect {
namespace {

constexpr std::size_t kMaxHeld = 1024;
constexpr std::size_t kLongestText = 400;

std::string_view sender_of(const LogEntry& entry) { return entry.host.empty() ? entry.likely_host : entry.host; }

}  // namespace

void CqeDumps::add(const Statement& statement, const LogEntry& entry) {
  if (statement.role == Role::dump_begins) {
    dumps_.push_back({.header = std::string(entry.message.substr(0, kLongestText)),
                      .host = std::string(statement.host.substr(0, kLongestText)),
                      .sender = std::string(sender_of(entry)),
                      .workload = std::string(entry.workload),
                      .entry = {.time = entry.time, .timed = entry.timed, .pid = entry.pid, .tag = entry.tag}});
    return;
  }
  const auto open = std::find_if(dumps_.rbegin(), dumps_.rend(), [&](const Dump& dump) {
    return !dump.status && dump.workload == entry.workload &&
           (sender_of(entry).empty() || dump.sender == sender_of(entry));
  });
  if (open == dumps_.rend()) return;
  open->status = statement.status;
  // The program's own line may come first, since it goes to another stream.
  if (const auto told = told_.find(statement.status);
      told != told_.end() && std::abs(entry.time - told->second) <= kSameOccasion)
    dumps_.erase(std::next(open).base());
}

void CqeDumps::told(int status, Nanos now) {
  if (to_enum<WcStatus>(status)) told_[status] = now;
  std::erase_if(dumps_, [&](const Dump& dump) { return dump.status.value_or(status) == status; });
}

std::optional<CqeDumps::Dump> CqeDumps::take_untold(std::optional<Nanos> now) {
  if (dumps_.empty()) return std::nullopt;
  if (now && dumps_.size() < kMaxHeld && std::abs(*now - dumps_.front().entry.time) <= kSameOccasion)
    return std::nullopt;
  Dump dump = std::move(dumps_.front());
  dumps_.pop_front();
  return dump;
}

}  // namespace cmwatch::dialect
