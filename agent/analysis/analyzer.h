// One host's events in, findings and a snapshot out. It does no I/O and reads no clock.
#pragma once

#include <memory>

#include "agent/analysis/observer.h"
#include "agent/facts/fact_store.h"
#include "agent/model/connection_row.h"
#include "agent/model/snapshot.h"

namespace cmwatch {

class Analyzer {
 public:
  Analyzer(AnalysisOptions options, Observer& observer);
  ~Analyzer();

  // Before the first event: takes up the facts that an earlier run had at the time `stored`.
  void resume(std::vector<Fact> facts, Nanos stored, bool same_boot);
  // Each source's events come in time order; applications' may lag behind the kernel's. A source has authority
  // from its coverage event on, so a reader of files sends one first.
  void consume(const Event& event);
  // At the end of the input: reports what was waiting for more evidence.
  void finish();
  // Whether the passing of time alone could change anything.
  bool waits_for_time() const;
  // Whether any source could show a destroy that hangs. Unlike a snapshot, it costs next to nothing.
  bool sees_destroys() const;
  Snapshot snapshot() const;
  const FactStore& facts() const;
  void at_line(std::uint64_t line);  // see FactStore
  // Every connection and connected QP. Unlike a snapshot, it walks them all.
  void list(const RowSink& sink) const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace cmwatch
