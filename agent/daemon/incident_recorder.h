// Saves one bundle of evidence for each incident, a destroy hang or a fault of a local device, while it lasts, and
// then runs the hook.
#pragma once

#include <condition_variable>
#include <deque>

#include "agent/daemon/incident_hook.h"
#include "agent/daemon/state_directory.h"
#include "agent/sources/lttng/lttng_source.h"

namespace cmwatch {

// For `cmwatch bundle`: brings the recording up to date, and returns an incident.json of this moment.
std::string evidence_page(const Monitor& monitor, LttngSource& lttng);

class IncidentRecorder {
 public:
  IncidentRecorder(const Config& config, const StateDirectory& state, Monitor& monitor, LttngSource& lttng,
                   const Recording& recording, LogWriter& log);
  // Saves what is still waiting.
  ~IncidentRecorder();

 private:
  struct Waiting {
    Incident incident;
    Nanos began;
  };

  bool runs_hook(const Incident& incident) const;
  void run(const std::stop_token& stop);
  void fold_outages(const Incident& incident, const std::string& stamp);
  void save(const Waiting& waiting, const std::stop_token& stop);
  Result<> write_bundle(const std::string& bundle, const std::string& description) const;

  const Config& config_;
  const StateDirectory& state_;
  Monitor& monitor_;
  LttngSource& lttng_;
  const Recording& recording_;
  LogWriter& log_;
  IncidentHook hook_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Waiting> waiting_;
  std::deque<Waiting> ended_;
  std::multimap<std::string, std::pair<Nanos, std::string>> outages_;  // the bundles of each device's link
  std::pair<std::uint64_t, std::string> last_saved_;                   // its fault, and its bundle
  std::jthread thread_;
};

}  // namespace cmwatch
