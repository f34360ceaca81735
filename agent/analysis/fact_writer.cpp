#include "agent/analysis/fact_writer.h"

#include <algorithm>

namespace cmwatch {

void FactWriter::enter(const Event& event) {
  time_ = event.time;
  from_log_ = event.origin == Origin::kmsg || event.origin == Origin::log;
  is_stored_ = event.replayed && event.time <= stored_until_;
}

std::uint64_t FactWriter::state(Fact fact) {
  if (is_stored_) return 0;
  if (sort_of(fact.kind) <= FactSort::failure && !fact.device.empty() && is_unused_)
    fact.is_unused = is_unused_(fact.device);
  if (fact.kind == FactKind::packets_lost) opened_.push_back(fact);
  if (sort_of(fact.kind) != FactSort::state) return store_.add(std::move(fact));
  const std::size_t before = store_.open_states();
  const std::uint64_t id = store_.add(fact);
  if (store_.open_states() > before) opened_.push_back(std::move(fact));
  return id;
}

Fact FactWriter::about(FactKind kind, const Subject& subject, const Name& words) const {
  Fact fact = fact_about(kind, subject, time_);
  if (from_log_ && !subject.owner.is_claim) fact.grade = Grade::logged;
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
               (fact.device.empty() || fact.device == where.device) &&
               (fact.port == 0 || where.port == 0 || fact.port == where.port) &&
               (!where.owner.is_claim || fact.grade == Grade::claimed);
      },
      time_, ending);
}

void FactWriter::close(const std::function<bool(const Fact&)>& which, Nanos time, const Name& ending) {
  if (!is_stored_) store_.close(which, time, ending);
}

// A process's first QPs are listed. After that it is noted once a second.
std::optional<bool> FactWriter::admit_qp(const Subject& subject, std::uint64_t sort) {
  const std::size_t most = store_.limits().listed_of_process;
  auto& [noted, qps] = setups_.at((subject.device.hash() << 32U | subject.owner.process.hash()) * 0x9e3779b97f4a7c15 +
                                  (std::uint64_t{subject.owner.pid} << 24U) + sort);
  if (++qps > most + 1 && time_ - noted < kSecond) return std::nullopt;
  noted = time_;
  return qps <= most;
}

void FactWriter::note_listed(const Subject& subject, std::uint32_t number, std::uint32_t remote) {
  if (admit_qp(subject, 0) != true) return;
  Fact fact = about(FactKind::has_qps, {.device = subject.device, .owner = subject.owner});
  fact.value = 1;  // apart from the runs that list nothing
  fact.qps = std::make_shared<QpList>(QpList{{{fact.owner, {{{}, number, remote}}}}, true});
  state(std::move(fact));
}

void FactWriter::note_setup(const Subject& subject, const QpSetup& setup, std::uint32_t number, std::uint32_t remote) {
  const auto lists = admit_qp(subject, setup.mtu << 8U | (setup.gid_type ? cmwatch::number(*setup.gid_type) + 2U : 1U));
  if (!lists) return;
  Fact fact = about(FactKind::connected_with, subject);
  if (*lists) fact.qps = std::make_shared<QpList>(QpList{{{fact.owner, {{fact.peer, number, remote}}, {0}}}, true});
  fact.peer = {};
  fact.service = 0;
  fact.value = setup.mtu;
  if (setup.gid_type) fact.detail = *setup.gid_type;
  state(std::move(fact));
}

void FactWriter::note(FactKind kind, const Subject& subject, std::uint16_t service, std::optional<Grade> grade) {
  using enum FactKind;
  const bool names_peer = kind == answered || kind == accepted || kind == request_heard || kind == data_flows;
  const Address address = names_peer            ? subject.destination.host()
                          : kind == has_address ? subject.source.host()
                                                : Address();
  if (kind == has_address && (address.empty() || subject.owner.is_claim)) return;
  if (is_quiet() || kind == has_address) {
    Nanos& noted = noted_.at(address.hash() + (subject.device.hash() << 24U | std::uint64_t{service} << 8U |
                                               static_cast<std::uint64_t>(kind)));
    if (noted != 0 && std::abs(time_ - noted) < (kind == has_address ? 600 : 1) * kSecond) return;
    noted = time_;
  }
  Fact fact{.kind = kind,
            .grade = grade.value_or(subject.owner.is_claim ? Grade::claimed
                                    : from_log_            ? Grade::logged
                                                           : Grade::traced),
            .device = subject.device,
            .service = service,
            .begin = time_,
            .known = time_,
            .last = time_};
  (names_peer ? fact.peer : fact.source) = address;
  state(std::move(fact));
}

}  // namespace cmwatch
