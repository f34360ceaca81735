#include "agent/facts/host.h"

#include <algorithm>

#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

// An agent stores its facts once a minute, and a QP may then try for four more.
constexpr Nanos kLastSignToFailure = 600 * kSecond;
constexpr Nanos kUsualReboot = 900 * kSecond;

}  // namespace

void Host::add(const Fact& fact) {
  using enum FactKind;
  if (fact.kind == connected_with) first_connected = std::min(first_connected.value_or(fact.begin), fact.begin);
  if ((fact.kind == has_qps && fact.qps) || (fact.kind == connected_with && !(fact.qps && fact.qps->is_whole)))
    has_unlisted_qps = true;
  if (fact.kind == watched || fact.kind == unwatched || fact.kind == booted) {
    context.push_back(&fact);
    if (fact.kind == booted) last_boot = std::max(last_boot, fact.begin);
  } else if (fact.kind == agent_absent) {
    is_absent = true;
    is_unreachable = is_unreachable || fact.status == kHostIsSilent;
  } else if (fact.kind == lost_by_scheduler) {
    is_lost_by_scheduler = true;
  } else if (fact.kind == clock_checked) {
    has_checked_clock = true;
  } else if (fact.kind != has_address && !(fact.kind == process_ended && fact.is_from_log())) {
    // A launcher also tells of the ends of ranks on a host that is gone.
    spoke.push_back(fact.known);
    if (fact.last != fact.known) spoke.push_back(fact.last);
  }
}

bool Host::saw(int wanted, Nanos from, Nanos until) const {
  bool is_covered = false;
  for (const Fact* fact : context) {
    if (fact->kind == FactKind::unwatched && fact->begin <= until && fact->last >= from) return false;
    is_covered = is_covered || (fact->kind == FactKind::watched && fact->status != 0 &&
                                (fact->status & wanted) == wanted && fact->begin <= from && fact->last >= until);
  }
  return is_covered;
}

Nanos Host::last_sign_before(Nanos time) const {
  const auto next = std::ranges::lower_bound(spoke, time);
  Nanos last = next == spoke.begin() ? -kLatestTime : *std::prev(next);
  for (const Fact* fact : context) {
    if (fact->kind == FactKind::watched && fact->begin < time) last = std::max(last, fact->last);
  }
  return last;
}

bool Host::was_up(Nanos time) const {
  if (time == 0) return !spoke.empty();
  Nanos next_boot = kLatestTime;
  for (const Fact* fact : context) {
    if (fact->kind == FactKind::booted && fact->begin >= time) next_boot = std::min(next_boot, fact->begin);
  }
  return last_sign_before(next_boot) >= time;
}

const Fact* Host::boot_after(Nanos up_at, Nanos time) const {
  const Fact* boot = nullptr;
  for (const Fact* fact : context) {
    if (fact->kind == FactKind::booted && fact->begin > up_at && (boot == nullptr || fact->begin < boot->begin))
      boot = fact;
  }
  if (boot == nullptr) return nullptr;
  const Nanos last = last_sign_before(boot->begin);
  const bool may_have_run_on = std::ranges::any_of(context, [&](const Fact* fact) {
    return fact->kind == FactKind::unwatched && fact->begin <= boot->begin && fact->last >= time;
  });
  const bool stopped_then =
      last >= time - kLastSignToFailure || (boot->begin >= time && boot->begin <= time + kUsualReboot);
  return last < time && stopped_then && !may_have_run_on ? boot : nullptr;
}

bool Host::fell_silent(Nanos time) const {
  if (time == 0 || was_up(time)) return false;
  const bool had_agent = std::ranges::any_of(context, [&](const Fact* fact) {
    return fact->kind == FactKind::watched && fact->status != 0 && fact->last >= time - kLastSignToFailure;
  });
  return had_agent || is_unreachable;
}

std::optional<Nanos> Host::latest(std::uint16_t boot) const {
  std::optional<Nanos> latest;
  for (const Fact* fact : context) {
    if (fact->kind == FactKind::watched && fact->boot == boot && !is_calendar_time(fact->last))
      latest = std::max(latest.value_or(0), fact->last);
  }
  return latest;
}

}  // namespace cmwatch
