// Something an operator should know: what failed, whose it is, why, and what to check next.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "agent/model/finding_catalog.h"
#include "probes/events/event.h"

namespace cmwatch {

// A connection and its owner. What is unknown is empty or 0. The text has been through printable().
struct Subject {
  std::string source{};
  std::string destination{};
  std::string device{};
  std::uint32_t pid = 0;
  std::string process{};    // or the kernel module, with pid 0
  std::string workload{};   // "unit:…", "slurm:…" or "pod:…", and " netns:…" outside the host's namespace
  std::uint8_t port = 0;    // the device's
  bool is_program = false;  // though its log gives no pid
  bool is_claim = false;    // the owner is what an unprivileged program said of itself
  std::uint32_t uid = kUnknownUser;

  // "ucmatose[184] slurm:77", "nvme_rdma (kernel)" or "unknown".
  std::string owner() const {
    if (process.empty() && pid == 0) return workload.empty() ? "unknown" : workload;  // several of a job's processes
    if (pid == 0 && !is_program) return process + " (kernel)" + (workload.empty() ? "" : " " + workload);
    return process + (pid == 0 ? "" : "[" + std::to_string(pid) + "]") + (workload.empty() ? "" : " " + workload) +
           (is_claim ? " (claimed by uid " + std::to_string(uid) + ")" : "");
  }
};

struct QpList;

struct Finding {
  Nanos time = 0;
  FindingKind kind = FindingKind::destroy_timeout;
  Origin origin = Origin::agent;
  Subject subject{};
  std::string about{};       // for the "{}" of the kind's headline
  std::string cause{};       // a short stable name, for grouping: "invalid_service_id", "kernel"
  std::string reason{};      // decoded, with the evidence
  std::string next_check{};  // empty: the catalogue's
  bool incoming = false;
  int status = 0;                       // of a failed attempt
  bool message_left = false;            // what went unanswered is known to have left this host
  Nanos asked = 0;                      // and when; or when a counter that rose was last read
  Nanos connected = 0;                  // when the QP that failed was
  Nanos retry_time = 0;                 // how long that QP tries before it fails
  std::shared_ptr<const QpList> qps{};  // among which are those that failed
  std::uint64_t count = 1;              // more when the kernel suppressed lines
  bool inferred = false;                // its subject is the likely one, and may be wrong
  bool lower_bound = false;             // counted from the kernel log
  std::uint64_t fact = 0;               // the id of the fact that counts it
  std::uint64_t fault = 0;              // the id of the fault that it is an effect of
  bool overruled = false;               // by that fault, so that it says nothing more
  bool begins_incident = false;         // it is the first timeout of a storm
  std::string quote{};                  // the log's own line
  bool has_own_advice = false;          // its next check is particular to its program, and better than its fault's

  bool is_logged() const { return origin == Origin::kmsg || origin == Origin::log; }
  // "connect rejected (incoming)"
  std::string what() const;
};

Severity severity_of(FindingKind kind);
std::string_view advice_for(const Finding& finding);

}  // namespace cmwatch
