// Every rule of the judge that is a row or a duration. docs/faults.md shows the same to operators.
#pragma once

#include <span>

#include "agent/model/fact.h"
#include "agent/model/fault.h"

namespace cmwatch::rules {

// Hosts that run NTP agree far better than this, and so do the two ends' first signs of one fault.
inline constexpr Nanos kClockSkew = 5 * kSecond;
// No usual QP runs out of retries sooner. It stands in where a QP's own timeout is not known, as in logs.
inline constexpr Nanos kUsualRetries = 6 * kSecond;
// And none takes longer to send and then fail: NCCL's longest advised setting takes 4 minutes.
inline constexpr Nanos kLongestWait = 300 * kSecond;
// A rank whose QP has failed may wait this long for its watchdog.
inline constexpr Nanos kLongestHang = 3600 * kSecond;
// The lesser signs of one fault come within this of it.
inline constexpr Nanos kSpread = 150 * kSecond;
// A QP's last retry can run out this long after the outage that took the others.
inline constexpr Nanos kLastRetry = 10 * kSecond;
// A device's fault explains a failure that names no device for this long, and not for days.
inline constexpr Nanos kUnnamedDevice = 60 * kSecond;
// The kernel repeats a request for over 100 s, and not every kernel shows that.
inline constexpr Nanos kUnseenRetries = 130 * kSecond;
// Two peers that dial each other settle it with a reject and a connection, this close together.
inline constexpr Nanos kRace = 3 * kSecond;
// Storage clients try again 10 s after they gave a connection up, and take as long to meet silence.
inline constexpr Nanos kLostLately = 45 * kSecond;
// A device that carried traffic this recently is taken to work.
inline constexpr Nanos kWorkedLately = 300 * kSecond;
// A fault from a job's log goes stale this long after its last line.
inline constexpr Nanos kLogsQuiet = 300 * kSecond;
// A link flaps if it goes down three times in ten minutes, as NVSentinel has it, and until it stays up for five.
inline constexpr Nanos kFlapWindow = 600 * kSecond;
inline constexpr Nanos kFlapQuiet = 300 * kSecond;
// Fewer failing peers, or hosts, are as likely to be chance as to share a port or a rail.
inline constexpr std::size_t kSeveral = 3;

// Which facts make one fault, and how it is found.
enum class Scope : std::uint8_t {
  device,   // those of one device. It explains what else fails there, and what fails towards it
  host,     // those of one host and device
  program,  // those of one host, on any device: what a program lacks, it lacks on every rail
  server,   // those about one peer, from any host; or, without a peer, those of one job
  path,     // they cast suspicion on all that they crossed, and peers.cpp finds the culprit
};

// What keeps a fact from being evidence.
enum class Refuted : std::uint8_t { never, by_an_answer, unless_repeated, by_the_jobs_fault, by_a_local_fault };

struct Row {
  FaultCause cause;
  FactKind needs;
  Scope scope;
  std::optional<FactKind> ended_by{};  // a success after it, on its own plane. A state ends when it is closed
  std::string_view ending{};
  Nanos quiet = 0;    // without new evidence, it then goes stale
  Nanos relapse = 0;  // what comes back within this is the same fault
  Nanos grace = 0;    // a better explanation, or an answer, may come within this
  Nanos lead = 0;     // failures this long before the device's report are still its effects
  bool only_suggests = false;
  Refuted refuted = Refuted::never;
};

// In the order in which they are tried. An earlier cause explains the facts of a later one.
std::span<const Row> rows();
// Null for a fact that is evidence of nothing.
const Row* row_for(FactKind kind);
// Whether a fault of the device can bring the fact about.
bool may_follow_from_device(FactKind kind);
bool is_data_plane(FactKind kind);
bool is_of_path(FactKind kind);
// Whether a program that meets it is likely to abort.
bool harms_process(const Fact& fact);
// From an end of a process to the failure of a QP that led to it.
inline Nanos longest_wait(const Fact& failure) {
  return failure.retry_time != 0 ? std::max(kLongestWait, 4 * failure.retry_time) : kLongestWait + kSpread;
}
bool is_proof(const Fact& fact);

}  // namespace cmwatch::rules
