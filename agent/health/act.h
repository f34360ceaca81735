// The one place that says "drain", "page" or "all clear". Each needs proof, and anything less is neither.
#pragma once

#include <span>

#include "agent/model/fault.h"

#define CMWATCH_HEALTHS(X) X(well) X(degraded) X(failed) X(unknown)

namespace cmwatch {

// The first three are the values of rdma_cm_device_health. `failed` drains and pages.
CMWATCH_NAMED_ENUM(Health, CMWATCH_HEALTHS);

struct Period {
  Nanos from = 0;
  Nanos until = 0;
};

// What a fault that a host saw by itself makes of its device at `now`, or made of it before it ended.
Health health_of(const Fault& fault, Nanos now);

// What is known of one host.
struct HostRecord {
  struct Gap {
    Period period;
    std::string why;  // completes a sentence that begins with the host's name
  };

  std::string name{};
  bool was_asked_in_vain = false;
  bool is_doubted = false;          // its answer may be another host's
  bool has_agent = false;           // and is not known from logs alone
  Nanos last = 0;                   // that its input reaches
  std::vector<Period> watched{};    // with sight of its QPs
  Nanos watched_until = 0;          // with any sight
  std::vector<Gap> gaps{};          // whose facts are gone, or were not understood
  std::vector<Fault> own_faults{};  // as its facts alone give them, and so as `check` does there
  bool went_down = false;
};

bool must_drain(const HostRecord& host);
// Why the host cannot vouch for the period, or nothing if it can. With no start, that is from when it first had sight.
std::optional<std::string> why_blind(const HostRecord& host, std::optional<Nanos> from, Period asked);

struct Clearance {
  bool is_seen = true;  // a fact names the job, or whatever else was asked about
  bool is_input_whole = true;
  bool may_be_hit = false;            // by a failure whose owner is not known
  std::size_t hosts_with_agents = 0;  // that can vouch for the period
  std::size_t other_hosts = 0;
};

bool is_all_clear(const Clearance& clearance);

}  // namespace cmwatch
