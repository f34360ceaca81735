// What logs say of failures, as findings. The first error is the evidence; what follows from it is not counted again.
#pragma once

#include "agent/analysis/cm/lifecycle.h"
#include "agent/analysis/log/agent_log.h"
#include "agent/analysis/qp/verbs_errors.h"

namespace cmwatch {

class LogTracker {
 public:
  LogTracker(Ledger& ledger) : ledger_(ledger) {}

  void consume(const Event& event);
  void finish() { agent_.finish(); }

 private:
  struct Logged {
    const LoggedSign& sign;
    Subject subject;
    std::string quote;
    std::string note;
    std::string advice;
    Nanos earliest = 0;  // of a line without a time

    // The program's own advice is the better.
    Logged advised(std::string_view general) const {
      return {sign, subject, quote, note, advice.empty() ? std::string(general) : advice, earliest};
    }
  };

  bool is_traced() const { return ledger_.authority().at(Source::tracefs, ledger_.time()); }
  // A fact that is no finding, with the line's grade, words and interval.
  Fact fact_of(FactKind kind, const Logged& logged) const;
  void state(FactKind kind, const Logged& logged);
  void process_ended(const Logged& logged);
  void firmware_reported(const Logged& logged);
  void weigh(const Logged& logged);
  void attempt(const Logged& logged);
  void transition_failed(const Logged& logged);
  void call_failed(const Logged& logged, const VerbsMeaning& meaning);
  void completion(const Logged& logged);
  void async_event(const Logged& logged);
  void broke(const Logged& logged, FactKind kind, std::string_view cause, std::string reason);
  void driver_error(const Logged& logged, std::string_view cause, FactKind kind = FactKind::device_symptom);
  void blocked_task(const Logged& logged);
  Finding finding_of(FactKind kind, const Logged& logged, Finding words) const;
  void report(Finding finding);
  static void add_words(const Logged& logged, Finding& finding);

  Ledger& ledger_;
  Lifecycle attempts_{ledger_, Lifecycle::View::indirect};
  AgentLog agent_{ledger_};
  RecentMap<std::string, Nanos, 64> first_errors_;  // by program
  RecentMap<std::string, Nanos, 64> port_events_;   // by device and event
};

}  // namespace cmwatch
