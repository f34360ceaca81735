#include "agent/facts/fact_store.h"

#include <algorithm>
#include <map>

namespace cmwatch {
namespace {

// Facts that are alike and further apart than this are kept apart. No rule measures a shorter gap.
constexpr Nanos kBucket = 20 * kSecond;
constexpr std::size_t kMaxUnseen = 8;
constexpr std::size_t kMaxUsersApart = 64;

std::uint64_t mixed(std::uint64_t value) {
  value = (value ^ value >> 30U) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27U) * 0x94d049bb133111eb;
  return value ^ value >> 31U;
}

std::uint64_t key_of(const Fact& f) {
  const bool by_source = f.kind == FactKind::has_address || f.kind == FactKind::backlog_overflowed;
  std::uint64_t key = 0;
  for (const std::uint64_t part : std::initializer_list<std::uint64_t>{
           std::uint64_t{f.service} << 32U | std::uint64_t{f.port} << 24U |
               static_cast<unsigned>(number(f.kind) << 16 | number(f.grade) << 8) |
               static_cast<unsigned>(f.finding ? number(*f.finding) + 1 : 0),
           std::uint64_t{f.owner.pid} << 32U | static_cast<std::uint32_t>(f.status), f.device.hash(), f.peer.hash(),
           f.owner.process.hash(), f.owner.workload.hash(), static_cast<std::uint64_t>(f.value),
           by_source ? f.source.hash() : 0, std::hash<FactDetail>()(f.detail),
           std::hash<std::optional<EndReason>>()(f.reason)}) {
    key = mixed(key + part);
  }
  // Failures among different QPs are not alike.
  if (f.peer.empty() && sort_of(f.kind) == FactSort::failure) {
    for (const OwnedQps& owned : f.listed()) {
      for (const QpRef& qp : owned.qps) key += mixed(qp.peer.hash() + owned.owner.pid);
    }
  }
  return key;
}

// Successes that name no peer are about the device or its listeners, and so are the troubles that they end.
std::uint64_t peer_key(const Fact& fact) {
  const bool is_local = fact.kind == FactKind::backlog_overflowed || fact.kind == FactKind::send_failed ||
                        fact.kind == FactKind::sends_overdue || fact.kind == FactKind::packets_lost;
  // A reject is an answer too, and only a connection ends it.
  const bool of_listener =
      fact.kind == FactKind::refused || fact.kind == FactKind::no_listener || fact.kind == FactKind::accepted;
  return is_local ? Address().hash() : fact.peer.hash() + (of_listener ? 1 : 0);
}

void add_connections(Fact& run, const Fact& more) {
  if (!run.qps || !run.qps->is_whole) return;
  // Whoever else holds the list may be reading it.
  auto list = run.qps.use_count() == 1 ? std::const_pointer_cast<QpList>(run.qps) : std::make_shared<QpList>(*run.qps);
  list->is_whole = more.qps != nullptr;
  if (more.qps) {
    OwnedQps& own = list->owners.front();
    own.qps.push_back(more.qps->owners.front().qps.front());
    if (!own.connected.empty())
      own.connected.push_back(static_cast<std::uint32_t>((more.begin - run.begin) / kMillisecond));
  }
  run.qps = std::move(list);
}

}  // namespace

// Drops an eighth, from the user and the kind that have the most, oldest first. No flood pushes out anything else.
template <typename Facts>
std::size_t FactStore::thin_out(Facts& facts) {
  const auto share_of = [](const Fact& fact) { return std::pair(fact.kind, fact.owner.uid); };
  std::map<std::pair<FactKind, std::uint32_t>, std::size_t> shares;
  for (const Fact& fact : facts) shares[share_of(fact)] += fact.open ? 0 : 1;
  auto [share, size] = *std::ranges::max_element(shares, {}, [](const auto& item) { return item.second; });
  std::size_t left = std::min(size, std::max<std::size_t>(facts.size() / 8, 1));
  return std::erase_if(facts, [&, largest = share](const Fact& fact) {
    if (fact.open || share_of(fact) != largest || left == 0) return false;
    --left;
    note_dropped(fact);
    return true;
  });
}

// Without a success or a process's good end, no job looks better than it was.
void FactStore::note_dropped(const Fact& fact) {
  const bool is_bad_end = fact.kind == FactKind::process_ended && fact.status > 0;
  if (sort_of(fact.kind) > FactSort::effect && !is_bad_end && fact.kind != FactKind::watched &&
      fact.kind != FactKind::unwatched)
    return;
  const std::uint32_t uid =
      gaps_.size() < kMaxUsersApart && sort_of(fact.kind) != FactSort::state ? fact.owner.uid : kUnknownUser;
  const auto [gap, fresh] = gaps_.try_emplace(uid);
  Fact& span = gap->second;
  if (fresh)
    span = {.kind = FactKind::unwatched,
            .host = host_,
            .owner = {.uid = uid},
            .begin = fact.begin,
            .last = fact.last,
            .words = "dropped facts for lack of room"};
  span.known = span.begin = std::min(span.begin, fact.begin);
  span.last = std::max(span.last, fact.last);
}

// A failure without its list has a vaguer verdict. The user with the most loses theirs, the oldest first.
void FactStore::count_listed_qps(const Fact& added) {
  if (!added.qps || (listed_qps_ += added.qps->size()) <= limits_.listed_qps) return;
  std::map<std::uint32_t, std::vector<Fact*>> by_user;
  std::map<std::uint32_t, std::size_t> shares;
  listed_qps_ = 0;
  const auto count = [&](Fact& fact) {
    if (!fact.qps) return;
    by_user[fact.owner.uid].push_back(&fact);
    shares[fact.owner.uid] += fact.qps->size();
    listed_qps_ += fact.qps->size();
  };
  std::ranges::for_each(current_, count);
  std::ranges::for_each(past_troubles_, count);
  for (auto& [key, run] : runs_) count(run);
  std::ranges::for_each(past_runs_, count);
  for (auto& [uid, facts] : by_user) std::ranges::sort(facts, std::greater(), &Fact::last);
  while (listed_qps_ > limits_.listed_qps / 2) {
    auto& [uid, share] = *std::ranges::max_element(shares, {}, [](const auto& item) { return item.second; });
    const std::size_t size = std::exchange(by_user[uid].back()->qps, nullptr)->size();
    by_user[uid].pop_back();
    share -= size;
    listed_qps_ -= size;
  }
}

std::uint64_t FactStore::add(Fact fact) {
  fact.host = host_;
  fact.boot = boot_;
  fact.order = ++order_;
  count_listed_qps(fact);
  const FactSort sort = sort_of(fact.kind);
  const std::uint64_t key = key_of(fact);
  if (sort != FactSort::success && sort != FactSort::context) return add_trouble(std::move(fact), key);
  add_run(std::move(fact), key);
  return 0;
}

std::uint64_t FactStore::add_trouble(Fact fact, std::uint64_t key) {
  ++current_changes_;
  fact.open = sort_of(fact.kind) == FactSort::state;
  has_evidence_ = has_evidence_ || sort_of(fact.kind) <= FactSort::failure;
  LastOrders& orders = last_orders_.at(peer_key(fact));
  const bool is_effect = sort_of(fact.kind) == FactSort::effect;
  if (!is_effect) orders.trouble = fact.order;
  std::vector<std::uint64_t> shown = is_effect ? std::vector<std::uint64_t>() : std::exchange(orders.unseen, {});
  if (fact.kind == FactKind::retries_exceeded) {  // whether other devices work then matters too
    last_qp_failure_ = fact.order;
    for (const std::uint64_t unseen : std::exchange(working_devices_, {})) shown.push_back(unseen);
  }
  for (const std::uint64_t unseen : shown) {
    if (const auto run = runs_.find(unseen); run != runs_.end()) show_success(run->second, run->second.last);
  }
  if (const auto known = alike_.find(key); known != alike_.end()) {
    Fact& earlier = *known->second;
    // The peer has answered since that connection ended, so it was not lost.
    if (fact.kind == FactKind::connection_ended && earlier.fault == 0 && earlier.order < orders.success) {
      fact.id = earlier.id;
      return (earlier = std::move(fact)).id;
    }
    const bool goes_on =
        earlier.order >
            std::max(is_effect && fact.kind != FactKind::connection_ended ? 0 : orders.success, last_state_change_) &&
        std::abs(fact.known - earlier.last) <= kBucket;
    if (fact.open ? earlier.open : goes_on) {
      earlier.count += fact.count;
      earlier.last = std::max(earlier.last, fact.last);
      earlier.order = fact.order;
      // Another timeout of a hang that has its verdict changes no verdict.
      if (fact.kind == FactKind::hang_symptom && earlier.fault != 0) --current_changes_;
      return earlier.id;
    }
  }
  if (fact.open) {
    last_state_change_ = fact.order;
    ++open_states_;
  }
  Fact& added = push(std::move(fact));
  alike_[key] = &added;
  return added.id;
}

// Of a run of successes, the judge of one host needs only the last before a trouble and the first after it.
void FactStore::add_run(Fact fact, std::uint64_t key) {
  const auto [known, fresh] = runs_.try_emplace(key);
  Fact& run = known->second;
  const bool is_success = sort_of(fact.kind) == FactSort::success;
  if (is_success) {
    LastOrders& orders = last_orders_.at(peer_key(fact));
    const std::uint64_t trouble = fact.kind == FactKind::device_works ? last_qp_failure_ : orders.trouble;
    auto& unseen = fact.kind == FactKind::device_works ? working_devices_ : orders.unseen;
    if (trouble > (fresh ? 0 : run.order)) {
      show_success(fact, fact.known);
    } else if (unseen.size() < kMaxUnseen && std::ranges::find(unseen, key) == unseen.end()) {
      unseen.push_back(key);
    }
    if (fact.kind != FactKind::device_works) orders.success = fact.order;
  }
  const bool goes_on = fact.kind == FactKind::watched
                           ? run.begin == fact.begin
                           : fact.kind == FactKind::has_address || fact.kind == FactKind::connected_with ||
                                 fact.kind == FactKind::has_qps || std::abs(fact.known - run.last) <= kBucket;
  if (!fresh && goes_on) {
    run.last = std::max(run.last, fact.last);
    run.order = fact.order;
    if (fact.kind == FactKind::connected_with || fact.kind == FactKind::has_qps) add_connections(run, fact);
    return;
  }
  if (!fresh) past_runs_.push_back(std::move(run));
  run = std::move(fact);
  if (runs_.size() > limits_.successes) {
    std::erase_if(runs_, [&](const auto& item) {
      const bool stays = item.second.kind == FactKind::watched || item.second.order + limits_.successes / 2 > order_;
      if (!stays) past_runs_.push_back(item.second);
      return !stays;
    });
  }
  while (past_runs_.size() > limits_.successes) thin_out(past_runs_);
}

void FactStore::show_success(Fact run, Nanos time) {
  run.begin = run.known = run.last = time;
  ++current_changes_;
  push(std::move(run));
}

Fact& FactStore::push(Fact fact) {
  if (current_.size() >= limits_.current) {
    dropped_ += thin_out(current_);
    reindex();
  }
  constexpr unsigned kIdBits = 48;
  fact.id = mixed(++last_id_) >> (64 - kIdBits) | std::uint64_t{1} << (kIdBits - 1);
  return current_.emplace_back(std::move(fact));
}

void FactStore::reindex() {
  alike_.clear();
  has_evidence_ = false;
  for (Fact& fact : current_) {
    alike_[key_of(fact)] = &fact;
    has_evidence_ = has_evidence_ || sort_of(fact.kind) <= FactSort::failure;
  }
}

void FactStore::close(const std::function<bool(const Fact&)>& which, Nanos time, const Name& ending) {
  for (auto fact = current_.begin(); fact != current_.end() && open_states_ > 0; ++fact) {
    if (!fact->open || !which(*fact)) continue;
    fact->open = false;
    fact->last = std::max(fact->known, time);
    fact->ending = ending;
    last_state_change_ = ++order_;
    --open_states_;
    ++current_changes_;
  }
}

bool FactStore::has_had_trouble(const Address& peer) const {
  const LastOrders* orders = last_orders_.find(peer_key({.peer = peer}));
  return orders != nullptr && orders->trouble != 0;
}

bool FactStore::take_back(const Fact& fact) {
  const auto known = alike_.find(key_of(fact));
  if (known == alike_.end()) return true;
  if (known->second->fault != 0) return false;
  known->second->count -= std::min<std::uint64_t>(known->second->count, 1);
  return true;
}

void FactStore::restore(Fact fact) {
  fact.host = host_;
  order_ = std::max(order_, fact.order);
  last_state_change_ = order_;
  count_listed_qps(fact);
  if (fact.id == 0) return past_runs_.push_back(std::move(fact));
  open_states_ += fact.open ? 1 : 0;
  has_evidence_ = has_evidence_ || sort_of(fact.kind) <= FactSort::failure;
  if (sort_of(fact.kind) != FactSort::success) last_orders_.at(peer_key(fact)).trouble = order_;
  const std::uint64_t key = key_of(fact);
  alike_[key] = &current_.emplace_back(std::move(fact));
  ++current_changes_;
}

void FactStore::rename_device(const Name& from, const Name& to) {
  for (Fact& fact : current_) fact.device = fact.device == from ? to : fact.device;
  reindex();
  ++current_changes_;
}

void FactStore::next_boot(bool clock_restarts) {
  for (auto& [key, run] : std::exchange(runs_, {})) past_runs_.push_back(std::move(run));
  last_orders_ = {};
  last_state_change_ = ++order_;
  if (clock_restarts) ++boot_;
}

void FactStore::retire(const std::function<bool(const Fact&)>& is_settled, Nanos oldest) {
  // One fault's hangs, and their timeouts, are kept as one for each owner.
  std::map<std::tuple<std::uint64_t, FactKind, Owner, FactDetail>, Fact*> hangs;
  const auto retired = current_.remove_if([&](const Fact& fact) {
    if (fact.open || !is_settled(fact)) return false;
    const bool is_hang = is_hang_state(fact.kind) || fact.kind == FactKind::hang_symptom;
    Fact* none = nullptr;
    Fact*& same = is_hang && fact.fault != 0 ? hangs[{fact.fault, fact.kind, fact.owner, fact.detail}] : none;
    if (same != nullptr) same->count += fact.count;
    if (same == nullptr) same = &past_troubles_.emplace_back(fact);
    same->begin = std::min(same->begin, fact.begin);
    same->last = std::max(same->last, fact.last);
    return true;
  });
  if (retired > 0) reindex();
  while (past_troubles_.size() > limits_.troubles) dropped_ += thin_out(past_troubles_);
  if (oldest == -kLatestTime) return;
  const auto is_old = [&](const Fact& fact) { return fact.last < oldest; };
  std::erase_if(past_troubles_, is_old);
  std::erase_if(past_runs_, is_old);
  std::erase_if(gaps_, [&](const auto& item) { return is_old(item.second); });
  std::erase_if(runs_,
                [&](const auto& item) { return is_old(item.second) && item.second.kind != FactKind::has_address; });
}

void FactStore::for_each(const std::function<void(const Fact&)>& visit) const {
  for (const auto& [uid, gap] : gaps_) visit(gap);
  for (const Fact& fact : past_runs_) visit(fact);
  for (const auto& [key, run] : runs_) visit(run);
  for (const Fact& fact : past_troubles_) visit(fact);
  for (const Fact& fact : current_) visit(fact);
}

}  // namespace cmwatch
