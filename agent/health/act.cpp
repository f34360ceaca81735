#include "agent/health/act.h"

#include <algorithm>

namespace cmwatch {
namespace {

// A link that is back within this, and broke nothing, was renegotiated or reseated.
constexpr Nanos kBriefOutage = 10 * kSecond;
// A scheduler rounds its times to seconds, and an agent notes its sight at each tick.
constexpr Nanos kSlack = 3 * kSecond;

bool broke_connections(const Fault& fault) {
  return fault.effects.contains(FindingKind::qp_failed) || fault.effects.contains(FindingKind::connection_lost);
}

}  // namespace

Health health_of(const Fault& fault, Nanos now) {
  using enum FaultCause;
  // QPs that fail point at a port, and do not show that it is the port that failed.
  const bool is_direct =
      (fault.blame() == Blame::local_device && fault.cause != qp_failures) || fault.cause == no_manager;
  if (!is_direct || fault.certainty != Certainty::observed || fault.is_unused) return Health::well;
  if (only_degrades(fault.cause)) return Health::degraded;
  const bool may_be_brief = (fault.cause == port_down || fault.cause == no_manager) && !broke_connections(fault) &&
                            fault.end.value_or(now) - fault.begin < kBriefOutage;
  return may_be_brief ? Health::degraded : Health::failed;
}

bool must_drain(const HostRecord& host) {
  if (host.is_doubted) return false;
  return host.went_down || std::ranges::any_of(host.own_faults, [&](const Fault& fault) {
           // What ended it may lie in a time that was not watched.
           const bool is_known_to_last =
               (!host.has_agent || host.watched_until >= host.last - kSlack) &&
               std::ranges::none_of(host.gaps, [&](const auto& gap) { return gap.period.until > fault.begin; });
           return fault.state == FaultState::active && is_known_to_last &&
                  health_of(fault, host.last) == Health::failed;
         });
}

std::optional<std::string> why_blind(const HostRecord& host, std::optional<Nanos> from, Period asked) {
  if (host.was_asked_in_vain) return "did not answer";
  if (host.is_doubted) return "answered under another name";
  if (!host.has_agent) return std::nullopt;
  std::vector<Period> watched = host.watched;
  std::erase_if(watched, [&](const Period& period) { return period.until < from.value_or(asked.from); });
  std::ranges::sort(watched, {}, &Period::from);
  const std::string could_not_see = "could not see for all of that time";
  if (watched.empty() || watched.front().from > asked.until) return could_not_see;
  const Period wanted{from.value_or(std::max(watched.front().from, asked.from)),
                      asked.until == kLatestTime ? host.last
                      : from                     ? asked.until
                                                 : std::min(asked.until, host.last)};
  for (const auto& [period, why] : host.gaps) {
    if (period.until > wanted.from && period.from <= wanted.until) return why;
  }
  Nanos covered = wanted.from;
  Nanos reach = kSlack;
  for (const Period& period : watched) {
    if (period.from > covered + reach) break;
    covered = std::max(covered, period.until);
    reach = 0;
  }
  return reach == 0 && covered >= wanted.until - kSlack ? std::nullopt : std::optional(could_not_see);
}

bool is_all_clear(const Clearance& clearance) {
  return clearance.is_seen && clearance.is_input_whole && !clearance.may_be_hit && clearance.hosts_with_agents > 0 &&
         clearance.other_hosts == 0;
}

}  // namespace cmwatch
