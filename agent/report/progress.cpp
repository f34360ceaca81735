// The part of the conclusion that says whether the job is moving.
#include <algorithm>
#include <numeric>

#include "agent/judge/job_progress.h"
#include "agent/judge/wording.h"
#include "agent/report/conclusion.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

std::string in_seconds(Nanos duration) { return std::to_string(duration / kSecond) + " s"; }

// Where all ranks but one have sent alike, and that one has sent less.
const PlacedFact* rank_behind(const JobProgress& job) {
  std::map<const Process*, std::uint64_t> sent;
  for (const PlacedFact* at : job.samples)
    sent[at->process] += std::accumulate(sample_of(at).send_psns.begin(), sample_of(at).send_psns.end(), 0ULL);
  const auto sent_by = [&](const PlacedFact* at) { return sent.at(at->process); };
  Samples ranks = job.processes;
  std::ranges::sort(ranks, {}, sent_by);
  const bool stands_out = ranks.size() > 2 && sent_by(ranks[0]) < sent_by(ranks[1]) &&
                          sent_by(ranks[1]) == sent_by(ranks.back()) && !job.any(&ProgressSample::unread_qps);
  return stands_out ? ranks.front() : nullptr;
}

std::string describe_ranks(const JobProgress& job) {
  std::map<std::string, std::pair<std::size_t, std::set<std::string>>> alike;
  for (const PlacedFact* at : job.processes) {
    const ProgressSample& sample = sample_of(at);
    auto& [count, hosts] =
        alike[describe_state(sample) + (sample.wait_channel.empty() ? "" : " in " + sample.wait_channel.text())];
    ++count;
    hosts.insert(at->host->text());
  }
  std::set<std::string> parts;
  for (const auto& [what, ranks] : alike)
    parts.insert(std::to_string(ranks.first) + " " + what + " (" + list_of(ranks.second) + ")");
  return "The job's ranks: " + list_of(parts) + ".";
}

// What keeps us from saying that RDMA is not holding the job up.
std::string doubt_of(const JobProgress& job, bool lacks_a_host) {
  if (lacks_a_host) return "not all of its hosts were sampled";
  if (job.any(&ProgressSample::failed_qps)) return "some of its QPs have failed";
  if (!job.waiting.empty()) return "data waits on " + counted(job.waiting.size(), "QP");
  const bool retries =
      job.any(&ProgressSample::times_out) || job.any(&ProgressSample::gets_rnr) || job.any(&ProgressSample::is_paused);
  return retries ? "its ports count retries or pauses" : "";
}

}  // namespace

void add_progress(const Placed& placed, const AnalysisOptions& options, const Inquiry& inquiry, Report& report) {
  Conclusion& conclusion = report.conclusion;
  Samples samples;
  for (const PlacedFact& at : placed.facts()) {
    if (at->progress && at->kind == FactKind::progress_sampled && is_selected(*at.fact, options))
      samples.push_back(&at);
  }
  if (samples.empty()) {
    if (inquiry.has_ended || (!inquiry.job && conclusion.reason)) conclusion.progress = Progress::ended;
    return;
  }
  const JobProgress job(placed, samples);
  const bool has_stall = std::ranges::any_of(report.faults, [](const Fault& fault) {
    return fault.state == FaultState::active &&
           (fault.cause == FaultCause::rank_stalled || fault.cause == FaultCause::data_stuck);
  });
  if (job.traffic == Traffic::data) {
    conclusion.progress = Progress::moving;
    conclusion.summary += has_stall ? " Other ranks are moving." : " The job is moving.";
    return;
  }
  if (job.any(&ProgressSample::unread_qps))
    report.notes.emplace_back(
        "Some of the job's QPs were not read: DEVX or the driver hides their sequence numbers, or they are too many. "
        "Their devices' counters stand in.");
  if (!job.is_still()) {
    conclusion.summary += " Whether the job is moving could not be seen.";
    return;
  }
  const auto can_halt = [](const Fault& fault) {
    return fault.state != FaultState::over && fault.cause != FaultCause::lossy && !only_degrades(fault.cause);
  };
  const bool is_explained = std::ranges::any_of(report.faults, can_halt) ||
                            (conclusion.outcome == Answer::application && !conclusion.culprits.empty());
  if (has_stall || (is_explained ? job.idle_for : job.silent_for) >= kShortestStall)
    conclusion.progress = Progress::stalled;
  conclusion.summary +=
      job.traffic == Traffic::none && (is_explained || job.silent_for >= std::min(kShortestStall, job.idle_for))
          ? " The job has passed no data for at least " + in_seconds(is_explained ? job.idle_for : job.silent_for) + "."
          : " The job has passed no more than keepalives for at least " + in_seconds(job.idle_for) + ".";
  if (is_explained) return;

  const bool lacks_a_host = inquiry.lacks_samples || placed.lacks_a_host();
  if (const std::string doubt = doubt_of(job, lacks_a_host); !doubt.empty()) {
    conclusion.summary += " RDMA is not cleared of that, since " + doubt + ".";
    if (conclusion.outcome == Answer::no_rdma_fault) conclusion.outcome = Answer::unknown;
  } else {
    conclusion.summary += " Nothing is in flight, so RDMA is not holding it up.";
  }
  if (job.idle_for < kShortestStall) {
    conclusion.summary +=
        " That may be a short pause: ask again in " + in_seconds(kShortestStall + kSecond - job.idle_for) + ".";
    return;
  }
  report.notes.push_back(describe_ranks(job));
  if (const PlacedFact* behind = lacks_a_host ? nullptr : rank_behind(job))
    report.notes.push_back(describe_process(*behind->fact) +
                           " has sent less than each of the other ranks. That is only a suspicion.");
  report.notes.emplace_back(
      "A job that computes, reads its data or saves a checkpoint is quiet too. If this one should "
      "be moving, take its ranks' stacks (`py-spy dump`, `gdb -p`) or PyTorch's Flight Recorder.");
}

}  // namespace cmwatch
