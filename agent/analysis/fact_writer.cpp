#include "agent/analysis/fact_writer.h"

#include <algorithm>

#include "probes/events/address.h"

namespace cmwatch {

void FactWriter::enter(const Event& event) {
  time_ = event.time;
  from_log_ = event.origin == Origin::kmsg || event.origin == Origin::log;
  is_stored_ = event.replayed && event.time <= stored_until_;
}

std::uint64_t FactWriter::state(Fact fact) {
  if (is_stored_) return 0;
  if (sort_of(fact.kind) <= FactSort::failure && !fact.device.empty() && is_unused_)
    fact.is_unused = is_unused_(fact.device.text());
  if (fact.kind == FactKind::packets_lost) opened_.push_back(fact);
  if (sort_of(fact.kind) != FactSort::state) return store_.add(std::move(fact));
  const std::size_t before = store_.open_states();
  const std::uint64_t id = store_.add(fact);
  if (store_.open_states() > before) opened_.push_back(std::move(fact));
  return id;
}

Fact FactWriter::about(FactKind kind, const Subject& subject, const Name& words) const {
  Fact fact = fact_about(kind, subject, time_);
  if (from_log_ && !subject.is_claim) fact.grade = Grade::logged;
  fact.words = words;
  return fact;
}

void FactWriter::open(FactKind kind, const Subject& subject, Nanos since, const Name& words, std::int64_t value) {
  Fact fact = about(kind, subject, words);
  fact.begin = std::min(since, time_);
  fact.value = value;
  state(std::move(fact));
}

void FactWriter::close(std::initializer_list<FactKind> kinds, const Subject& where, const Name& ending) {
  if (store_.open_states() == 0) return;
  close(
      [&](const Fact& fact) {
        return std::ranges::find(kinds, fact.kind) != kinds.end() &&
               (fact.device.empty() || fact.device.text() == where.device) &&
               (fact.port == 0 || where.port == 0 || fact.port == where.port) &&
               (!where.is_claim || fact.grade == Grade::claimed);
      },
      time_, ending);
}

void FactWriter::close(const std::function<bool(const Fact&)>& which, Nanos time, const Name& ending) {
  if (!is_stored_) store_.close(which, time, ending);
}

// A process's first QPs are listed, which is enough to pair it with its peers. After that it is noted once a second.
void FactWriter::note_setup(const Subject& subject, const QpSetup& setup, std::uint32_t number, std::uint32_t remote) {
  const std::hash<std::string_view> hash;
  auto& [noted, qps] =
      setups_.at(hash(subject.device) * 31 + hash(subject.process) + (std::uint64_t{subject.pid} << 24U) +
                 (setup.mtu << 8U) + static_cast<unsigned>(setup.gid_type ? cmwatch::number(*setup.gid_type) : -1));
  if (++qps > kMaxListedOfProcess + 1 && time_ - noted < kSecond) return;
  noted = time_;
  Fact fact = about(FactKind::connected_with, subject);
  if (qps <= kMaxListedOfProcess)
    fact.qps = std::make_shared<QpList>(QpList{{{fact.owner, {{fact.peer, number, remote}}, {0}}}, true});
  fact.peer = {};
  fact.service = 0;
  fact.value = setup.mtu;
  if (setup.gid_type) fact.detail = *setup.gid_type;
  state(std::move(fact));
}

void FactWriter::note(FactKind kind, const Subject& subject, std::uint16_t service, std::optional<Grade> grade) {
  using enum FactKind;
  const bool names_peer = kind == answered || kind == accepted || kind == request_heard || kind == data_flows;
  const std::string_view address = host_of(names_peer            ? subject.destination
                                           : kind == has_address ? subject.source
                                                                 : std::string_view());
  if (kind == has_address && (address.empty() || subject.is_claim || is_wildcard(subject.source))) return;
  if (is_quiet() || kind == has_address) {
    const std::hash<std::string_view> hash;
    Nanos& noted = noted_.at(hash(address) * 31 + hash(subject.device) + (std::uint64_t{service} << 8U) +
                             static_cast<std::uint64_t>(kind));
    if (noted != 0 && std::abs(time_ - noted) < (kind == has_address ? 600 : 1) * kSecond) return;
    noted = time_;
  }
  Fact fact{.kind = kind,
            .grade = grade.value_or(subject.is_claim ? Grade::claimed
                                    : from_log_      ? Grade::logged
                                                     : Grade::traced),
            .device = subject.device,
            .service = service,
            .begin = time_,
            .known = time_,
            .last = time_};
  (names_peer ? fact.peer : fact.source) = Address::of(address);
  state(std::move(fact));
}

}  // namespace cmwatch
