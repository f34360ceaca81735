// The transitions of a connection, and what each one counts. The kernel's view and the applications' view each
// have one; at any time only one of them counts.
#pragma once

#include "agent/analysis/cm/departures.h"
#include "agent/analysis/identity/connection.h"

namespace cmwatch {

class Lifecycle {
 public:
  enum class View : std::uint8_t { kernel, indirect };

  Lifecycle(Ledger& ledger, View view) : ledger_(ledger), census_(ledger), departures_(ledger), view_(view) {}

  // Whether this view states its facts, which no filter holds back.
  bool is_ours(const Connection& connection) const;
  void start(Connection& connection, Subject subject, IdState state, Side side);
  void set_state(Connection& connection, IdState state);
  void requested(Connection& connection);
  void peer_answered(Connection& connection);
  // Its send failed in this host, whatever the CM's event says.
  void send_failed(Connection& connection, WcStatus status);
  // What left at `asked` got no answer, and its retry has left too.
  void retried(Connection& connection, Nanos asked);
  // Its disconnect request gets no answer.
  void cut_off(Connection& connection);
  // The QP of an established connection failed. That may be learnt after the connection has ended.
  void lost_its_qp(const Subject& subject);
  // `explanation` is added to the reason. Both do nothing unless the connection is in a state that they end.
  void end_attempt(Connection& connection, Outcome outcome, int status, std::string_view explanation = {});
  // The two halves of that, for a caller who knows more of the failure.
  Finding describe_failure(const Connection& connection, Outcome outcome, int status,
                           std::string_view explanation) const;
  void close_attempt(Connection& connection, Outcome outcome, int status, std::optional<Finding> failure);
  void end_connection(Connection& connection, Ending ending);
  void device_removed(Connection& connection);
  void destroyed(Connection& connection);
  void neighbour_changed(const Connection& connection);
  void latency(const Subject& subject, Phase phase, Nanos duration);
  // Reports an attempt that has waited long, well before the kernel gives up on it.
  void check_stall(Connection& connection);
  void describe(Snapshot& snapshot) const { census_.describe(snapshot); }

  Departures& departures() { return departures_; }

  static constexpr Nanos kStall = 10 * kSecond;

 private:
  void check_request_left(const Connection& connection);
  static void note_silence(const Connection& connection, Nanos asked, Fact& fact);
  bool is_unsent(const Connection& connection) const;
  bool may_blame_silence(const Connection& connection) const;
  void note_success(const Connection& connection);
  void part(Connection& connection, CloseReason parting);
  void count_failure(const Connection& connection, Outcome outcome, std::string_view cause);

  Ledger& ledger_;
  Census census_;
  Departures departures_;
  RecentMap<std::uint64_t, Fact, 1024> parted_;  // by the pair of addresses
  View view_;
};

inline bool is_connected(const Connection& connection) {
  return connection.state == IdState::established || connection.state == IdState::disconnecting;
}

// As `cmwatch connections` has it: neither a listener nor a mere look-up.
inline bool is_listed(const Connection& connection) {
  return is_connected(connection) || (connection.state == IdState::connecting && connection.request != 0);
}

// Waiting for an answer, and not yet reported as stalled.
inline bool may_stall(const Connection& connection) {
  return connection.state == IdState::connecting && connection.request != 0 && !connection.stalled;
}

}  // namespace cmwatch
