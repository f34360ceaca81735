// One device's connected QPs by number, with their counts kept up to date, and the QPs that ended last.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "agent/model/subject.h"
#include "probes/events/qp_setup.h"

namespace cmwatch {

struct Qp {
  enum class State : std::uint8_t { ready, error, unconnected };

  Owner owner{};
  Endpoint source{};
  Endpoint destination{};
  Nanos since = 0;
  std::uint32_t remote = 0;
  QpSetup setup{};  // netlink cannot list one of DEVX
  State state = State::ready;
  bool adopted = false;      // from a dump: it is older than `since`, and has no path
  bool failed = false;       // and was counted; a program may try the same move many times
  bool established = false;  // its CM connection was, when its owner began to close it
};

// Its owner destroyed it, reset it or moved it to error. The device may have failed it just before.
struct QpEnding {
  Nanos time = 0;
  std::uint32_t number = 0;
  bool stays = false;         // in error
  std::optional<Qp> ready{};  // as it was, if we knew it as ready
};

class QpTable {
 public:
  using Entries = std::unordered_map<std::uint32_t, Qp>;

  // The owner and the state of what it returns change only through put() and set_state().
  Qp* find(std::uint32_t number);
  void put(std::uint32_t number, Qp qp);
  void set_state(Qp& qp, Qp::State state);
  void erase(std::uint32_t number);
  template <typename Predicate>
  std::size_t erase_if(Predicate gone) {
    return std::erase_if(entries_, [&](const auto& entry) {
      const bool erased = gone(entry.first, entry.second);
      if (erased) count(entry.second, -1);
      return erased;
    });
  }

  void note_ending(QpEnding ending);
  template <typename Visitor>
  void endings_since(Nanos time, Visitor visit) const {
    for (auto ending = endings_.rbegin(); ending != endings_.rend() && ending->time >= time; ++ending) visit(*ending);
  }
  template <typename Visitor>
  void latest_endings(std::size_t most, Visitor visit) const {
    for (auto ending = endings_.rbegin(); ending != endings_.rend() && most-- > 0; ++ending) visit(*ending);
  }
  bool has_all_endings_since(Nanos time) const { return forgotten_until_ < time; }

  const Entries& entries() const { return entries_; }
  std::int64_t in_state(Qp::State state) const { return states_[static_cast<std::size_t>(state)]; }
  // How many QPs each owner has.
  const std::map<Owner, std::int64_t>& owners() const { return owners_; }

 private:
  void count(const Qp& qp, int change);

  Entries entries_;
  std::array<std::int64_t, 3> states_{};
  std::map<Owner, std::int64_t> owners_;
  std::deque<QpEnding> endings_;
  Nanos forgotten_until_ = -kLatestTime;
};

}  // namespace cmwatch
