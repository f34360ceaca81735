// A job that stands still, though no QP has failed: a rank that cannot run, a path that passes nothing, or a receiver
// that posts nothing.
#include "agent/judge/causes.h"
#include "agent/judge/job_progress.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

std::string port_name(const PlacedFact* at) { return at->host->text() + " " + (*at)->device.text(); }

Verdict stall_of_ranks(const Samples& ranks, bool is_certain, const std::string& what) {
  Verdict stall{.cause = FaultCause::rank_stalled,
                .certainty = is_certain ? Certainty::observed : Certainty::suspected,
                .evidence = {ranks.front()->fact}};
  std::set<std::string> hosts;
  for (const PlacedFact* at : ranks) {
    hosts.insert(at->host->text());
    stall.culprits.push_back({.host = at->host->name, .process = (*at)->owner});
  }
  stall.target = ranks.size() == 1 ? describe_process(*ranks.front()->fact) + "; that rank is " + what
                                   : counted(ranks.size(), "rank") + " on " + list_of(hosts) + "; those are " + what;
  return stall;
}

// A stop is no step of a job's work, and a wait in the kernel can be. Where most ranks are halted, none stands out.
std::optional<Verdict> halted_ranks(const JobProgress& job) {
  if (job.halted.empty() || 2 * job.halted.size() > job.processes.size()) return std::nullopt;
  const PlacedFact* first = job.halted.front();
  const ProgressSample& sample = sample_of(first);
  const bool is_stopped = sample.state >= ProcessState::frozen;
  if (!is_stopped && (!job.is_still() || job.idle_for < kShortestStall)) return std::nullopt;
  // Another thread may only be writing a checkpoint or a log.
  const bool is_certain = job.is_still() && (is_stopped || sample.thread == (*first)->owner.pid);
  Verdict stall = stall_of_ranks(job.halted, is_certain, describe_state(sample));
  stall.reasons = {"thread " + std::to_string(sample.thread) + " on " + first->host->text() + " was " +
                   describe_state(sample) + " throughout " + format_duration((*first)->last - (*first)->begin) +
                   (sample.wait_channel.empty() ? "" : ", with the wait channel " + sample.wait_channel.text()) +
                   "; its process used " + (sample.cpu_time == 0 ? "no" : format_duration(sample.cpu_time) + " of") +
                   " CPU time"};
  return stall;
}

bool is_refused(const JobProgress::WaitingData& data) {
  return sample_of(data.receiver).sends_rnr && (sample_of(data.sender).gets_rnr || !sample_of(data.sender).times_out);
}

std::optional<Verdict> stuck_data(const JobProgress& job) {
  Verdict stall{FaultCause::data_stuck, Certainty::observed};
  std::set<std::pair<std::string, std::string>> paths;
  std::map<std::string, const PlacedFact*> ports;
  for (const auto& data : job.waiting) {
    const ProgressSample& sender = sample_of(data.sender);
    const bool is_paused = sender.is_paused || sample_of(data.receiver).is_paused;
    if (is_refused(data) || (!sender.times_out && !is_paused)) continue;
    const std::string from = port_name(data.sender), to = port_name(data.receiver);
    if (paths.empty()) stall.evidence = {data.sender->fact};
    ports.try_emplace(from, data.sender);
    ports.try_emplace(to, data.receiver);
    if (paths.emplace(from, to).second && paths.size() <= rules::kSeveral)
      stall.reasons.push_back(from + " has sent packets that " + to + " has not received, and " +
                              (sender.times_out ? "its QPs time out" : "PFC pauses the link"));
  }
  if (paths.empty()) return std::nullopt;
  const auto& [from, to] = *paths.begin();
  const auto hub = std::ranges::find_if(ports, [&](const auto& port) {
    return std::ranges::all_of(paths,
                               [&](const auto& path) { return path.first == port.first || path.second == port.first; });
  });
  if (ports.size() <= 2) {
    stall.target = paths.size() == 1 ? "on its way from " + from + " to " + to : between(from, to);
  } else if (hub == ports.end()) {
    stall.target = "between " + counted(ports.size(), "port");
  } else {
    stall.target = "between " + hub->first + " and " + counted(ports.size() - 1, "other port");
    stall.culprits = {{hub->second->host->name, (*hub->second)->device}};
  }
  return stall;
}

// A receiver whose own data is refused may only be waiting in its turn.
std::optional<Verdict> unready_receivers(const JobProgress& job) {
  std::map<const Process*, const PlacedFact*> receivers;
  std::set<std::string> senders;
  for (const auto& data : job.waiting) {
    if (!is_refused(data)) continue;
    receivers[data.receiver->process] = data.receiver;
    senders.insert(data.sender->host->text());
  }
  for (const auto& data : job.waiting) {
    if (is_refused(data)) receivers.erase(data.sender->process);
  }
  Samples ranks;
  std::ranges::copy_if(job.processes, std::back_inserter(ranks),
                       [&](const PlacedFact* at) { return receivers.contains(at->process); });
  if (ranks.empty() || 2 * ranks.size() > job.processes.size()) return std::nullopt;
  Verdict stall = stall_of_ranks(ranks, ranks.size() == 1, "posting no receives");
  stall.reasons = {"data from " + list_of(senders) + " waits, and " + port_name(receivers.at(ranks.front()->process)) +
                   " keeps answering that the receiver is not ready (RNR)"};
  return stall;
}

// Acknowledgements that are lost, and a sender that is paused, leave both ends with equal PSNs.
std::optional<Verdict> retrying_ports(const JobProgress& job) {
  Verdict stall{FaultCause::data_stuck, Certainty::suspected};
  std::set<std::string> ports;
  for (const PlacedFact* at : job.samples) {
    const ProgressSample& sample = sample_of(at);
    if (sample.shares_device || (!sample.times_out && !sample.is_paused)) continue;
    if (ports.empty()) stall.evidence = {at->fact};
    ports.insert(port_name(at));
  }
  stall.target = "on its way from " + list_of(ports);
  stall.reasons = {"QPs there time out or are paused by PFC, and only this job has any"};
  return ports.empty() ? std::nullopt : std::optional(stall);
}

std::optional<Verdict> find_stall(JudgeState& state, const JobProgress& job, std::size_t number) {
  if (job.traffic == Traffic::data) return std::nullopt;
  const Nanos lately = (*job.samples.front())->last - job.idle_for - rules::kLongestWait;
  bool has_lost_a_peer = false;
  for (const FactRef& ref : state.all()) {
    if (ref.at.job != number) continue;
    has_lost_a_peer = has_lost_a_peer || (ref->kind == FactKind::process_ended && ref->last >= lately);
    // A failure that has ended the job's work is why it stands still.
    if (ref.verdict != nullptr && !ref.verdict->is_harmless && std::ranges::count(ref.verdict->jobs, number) > 0 &&
        std::max(until(*ref.verdict), ref->last) >= lately)
      return std::nullopt;
  }
  if (auto stall = halted_ranks(job)) return stall;
  if (!job.is_still() || job.idle_for < kShortestStall || job.any(&ProgressSample::failed_qps)) return std::nullopt;
  if (auto stall = stuck_data(job)) return stall;
  if (auto stall = unready_receivers(job)) return stall;
  return has_lost_a_peer || state.placed.lacks_a_host() ? std::nullopt : retrying_ports(job);
}

// The verdict has one sample as its evidence. The job's other samples are its effects.
void conclude(JudgeState& state, const JobProgress& job, Verdict& verdict) {
  const Fact& first = *verdict.evidence.front();
  verdict.state = FaultState::active;
  verdict.begin = std::min(first.last - job.idle_for, first.begin);
  verdict.known = first.last;
  std::set<const Host*> hosts;
  for (const PlacedFact* at : job.samples) hosts.insert(at->host);
  for (FactRef& ref : state.all()) {
    const bool is_sample = ref->kind == FactKind::progress_sampled && ref.at.job == job.samples.front()->job;
    // One host alone takes endless retries for a lossy path.
    const bool is_retry = verdict.cause == FaultCause::data_stuck && ref->kind == FactKind::packets_lost &&
                          hosts.contains(ref.at.host) && ref->last >= verdict.begin - rules::kLastRetry;
    if (ref.verdict != nullptr || (!is_sample && !is_retry)) continue;
    ref.verdict = &verdict;
    if (ref.at.fact != &first) verdict.effects.push_back(ref.at.fact);
  }
}

}  // namespace

Candidates stalls(JudgeState& state) {
  std::map<std::size_t, std::pair<const FactRef*, Samples>> jobs;
  for (const FactRef* ref : state.of_kind(FactKind::progress_sampled)) {
    if ((*ref)->progress) jobs.try_emplace(ref->at.job, ref, Samples()).first->second.second.push_back(&ref->at);
  }
  Candidates candidates;
  for (const auto& [number, sampled] : jobs) {
    JobProgress job(state.placed, sampled.second);
    if (auto stall = find_stall(state, job, number))
      candidates.push_back({while_free(*sampled.first), [&state, job, stall = std::move(*stall)](Verdict& verdict) {
                              verdict = stall;
                              conclude(state, job, verdict);
                            }});
  }
  return candidates;
}

}  // namespace cmwatch
