#include "agent/daemon/progress_route.h"

#include "agent/daemon/fact_keeper.h"
#include "probes/common/clock.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxAtOnce = 8;
constexpr std::size_t kMaxRemembered = 64;

class Samplings {
 public:
  explicit Samplings(ProgressSources sources) : sources_(std::move(sources)) {}

  HttpReply answer(const JobNames& names) {
    const Nanos asked = monotonic_now();
    const std::shared_ptr<Job> job = find(names);
    if (!job) return {503, "too many jobs are being sampled; ask again in a few seconds\n"};
    const std::lock_guard lock(job->sampling);
    if (job->sampled < asked - kSecond) {
      job->facts = sample_progress(sources_, names, job->facts);
      job->sampled = monotonic_now();
    }
    return {200, facts_page(job->facts), "application/x-ndjson"};
  }

 private:
  struct Job {
    std::mutex sampling{};
    Nanos sampled = -kLatestTime;
    std::vector<Fact> facts{};
    Nanos asked = 0;  // under mutex_
  };

  std::shared_ptr<Job> find(const JobNames& names) {
    const std::lock_guard lock(mutex_);
    const auto is_in_use = [](const auto& job) { return job.second.use_count() > 1; };
    const auto others =
        std::ranges::count_if(jobs_, [&](const auto& job) { return job.first != names && is_in_use(job); });
    if (static_cast<std::size_t>(others) >= kMaxAtOnce) return nullptr;
    if (jobs_.size() >= kMaxRemembered && !jobs_.contains(names))
      jobs_.erase(std::ranges::min_element(
          jobs_, {}, [&](const auto& job) { return std::pair(is_in_use(job), job.second->asked); }));
    auto& job = jobs_[names];
    if (!job) job = std::make_shared<Job>();
    job->asked = monotonic_now();
    return job;
  }

  const ProgressSources sources_;
  std::mutex mutex_;
  std::map<JobNames, std::shared_ptr<Job>> jobs_;
};

}  // namespace

HttpRoute progress_route(ProgressSources sources, bool is_open) {
  return {
      "/progress", true,
      [is_open, samplings = std::make_shared<Samplings>(std::move(sources))](const HttpRequest& request) {
        if (!is_open) return facts_are_closed();
        JobNames names;
        for (const auto& [key, value] : request.parameters) {
          if (key == "job" && !value.empty()) names.insert(value);
        }
        return names.empty() ? HttpReply{400, "say which job, as in /progress?job=4711\n"} : samplings->answer(names);
      }};
}

}  // namespace cmwatch
