#include "agent/model/subject.h"

#include "probes/events/text.h"

namespace cmwatch {
namespace {

// "pod:ml/train" of "pod:ml/train-worker-3". An operator numbers a job's pods, and may name their roles.
std::string_view stem_of_pod(std::string_view pod) {
  const auto dash = pod.rfind('-');
  if (dash != std::string_view::npos && dash > pod.find('/')) pod = pod.substr(0, dash);
  for (const std::string_view role : {"-master", "-worker", "-launcher", "-head", "-chief"}) {
    if (pod.ends_with(role)) return pod.substr(0, pod.size() - role.size());
  }
  return pod;
}

}  // namespace

std::string Owner::text() const {
  if (process.empty() && pid == 0) return workload.empty() ? "unknown" : workload.text();  // several of a job's
  const std::string job = workload.empty() ? "" : " " + workload.text();
  if (is_kernel()) return process.text() + " (kernel)" + job;
  return process.text() + (pid == 0 ? "" : "[" + std::to_string(pid) + "]") + job +
         (is_claim ? " (claimed by uid " + std::to_string(uid) + ")" : "");
}

Name job_of(const Owner& owner) {
  for (std::string_view words = owner.workload.text(); !words.empty();) {
    const std::string_view word = take_until(words, ' ');
    if (word.starts_with("slurm:") || (word.ends_with(".service") && !owner.is_program)) return word;
    if (word.starts_with("pod:") && contains(word, "/")) return stem_of_pod(word);
  }
  return owner.process;
}

bool is_of_job(const Owner& owner, const JobNames& job) {
  for (std::string_view words = owner.workload; !words.empty();) {
    const auto word = take_until(words, ' ');
    if (job.contains(word) ||
        (!word.starts_with("rank:") && (job.contains(after(word, ":")) || job.contains(after(word, "/")))))
      return true;
    // The output of an array's task is named slurm-4711_3.out.
    if (word.starts_with("slurm:") && job.contains(until_any(after(word, ":"), "_+"))) return true;
  }
  return job.contains(owner.process.text());
}

}  // namespace cmwatch
