#include "agent/analysis/cm/departures.h"

#include "probes/events/text.h"

namespace cmwatch {

bool Departures::posts_are_hidden() const {
  const Authority& authority = ledger_.authority();
  return authority.now(Source::tracefs, ability::kSendCompletions) &&
         !authority.now(Source::tracefs, ability::kSendPosts);
}

void Departures::completed(const Name& device) {
  if (posts_are_hidden()) sent_[ledger_.labels().known_device(device)] = {ledger_.time()};
}

// A device that has never completed a CM message may be iWARP's, which sends none.
void Departures::requested(const Name& device) {
  if (sent_.empty()) return;
  if (const auto sent = sent_.find(ledger_.labels().known_device(device)); sent != sent_.end())
    sent->second.next_request = std::min(sent->second.next_request, ledger_.time());
}

// A device that works has completed the request, and its retry if that is overdue.
bool Departures::may_not_have_left(const Name& device, Nanos asked) const {
  constexpr Nanos kEarliestRetry = 4 * kSecond;
  if (!posts_are_hidden()) return false;
  const auto sent = sent_.find(ledger_.labels().known_device(device));
  const bool retry_overdue = ledger_.time() - asked >= 2 * kEarliestRetry;
  return sent == sent_.end() || sent->second.time < asked + (retry_overdue ? kEarliestRetry : 0);
}

std::optional<Nanos> Departures::overdue_since(const Name& device) const {
  const auto sent = sent_.find(ledger_.labels().known_device(device));
  const bool is_overdue =
      posts_are_hidden() && sent != sent_.end() && sent->second.next_request <= ledger_.time() - kSendStall;
  return is_overdue ? std::optional(sent->second.next_request) : std::nullopt;
}

// A request can also fail before it is posted, so another one counts only if this one's retry is missing too.
void Departures::waits(const Subject& subject, Nanos asked) {
  const auto since = overdue_since(subject.device);
  if (!since || !may_not_have_left(subject.device, asked)) return;
  Fact fact = ledger_.writer().about(
      FactKind::sends_overdue, subject,
      "the device has completed no send since a request " + format_duration(ledger_.time() - *since) + " ago");
  fact.begin = *since;
  ledger_.writer().state(std::move(fact));
}

void Departures::report_later(Finding abandoned) {
  constexpr std::size_t kMaxHeld = 4096;
  if (ledger_.replaying() || abandoned_.size() >= kMaxHeld) return ledger_.report(std::move(abandoned));

  abandoned.origin = Origin::tracefs;
  abandoned_.push_back(std::move(abandoned));
}

void Departures::report_due(Nanos now) {
  for (; !abandoned_.empty() && now - abandoned_.front().time() >= kSendStall; abandoned_.pop_front())
    ledger_.report(std::move(abandoned_.front()));
}

}  // namespace cmwatch
