#include "agent/model/fact.h"

#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

bool is_about_own_listener(FactKind kind) {
  return kind == FactKind::backlog_overflowed || kind == FactKind::listener_accepts || kind == FactKind::rejected_here;
}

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

std::size_t QpList::size() const {
  std::size_t qps = 0;
  for (const OwnedQps& owned : owners) qps += owned.qps.size();
  return qps;
}

Subject Fact::subject() const {
  const bool own = is_about_own_listener(kind);
  return {.source = source.with_port(own ? service : 0),
          .destination = peer.empty() ? "" : peer.with_port(own ? 0 : service),
          .device = device.text(),
          .pid = owner.pid,
          .process = owner.process.text(),
          .workload = owner.workload.text(),
          .port = port,
          .is_program = owner.is_program,
          .is_claim = owner.is_claim,
          .uid = owner.uid};
}

Fact fact_about(FactKind kind, const Subject& subject, Nanos time) {
  const std::string& listener = is_about_own_listener(kind) ? subject.source : subject.destination;
  return {.kind = kind,
          .grade = subject.is_claim ? Grade::claimed : Grade::traced,
          .device = subject.device,
          .port = subject.port,
          .source = Address::of(subject.source),
          .peer = Address::of(subject.destination),
          .service = leading_number<std::uint16_t>(port_of(listener)).value_or(0),
          .owner = {subject.pid, subject.uid, subject.process, subject.workload, subject.is_program, subject.is_claim},
          .begin = time,
          .known = time,
          .last = time};
}

Name job_of(const Owner& owner) {
  for (std::string_view words = owner.workload.text(); !words.empty();) {
    const std::string_view word = take_until(words, ' ');
    if (word.starts_with("slurm:") || (word.ends_with(".service") && !owner.is_program)) return word;
    if (word.starts_with("pod:") && contains(word, "/")) return stem_of_pod(word);
  }
  return owner.process;
}

bool is_of_job(const Subject& subject, const JobNames& job) {
  for (std::string_view words = subject.workload; !words.empty();) {
    const auto word = take_until(words, ' ');
    if (job.contains(word) ||
        (!word.starts_with("rank:") && (job.contains(after(word, ":")) || job.contains(after(word, "/")))))
      return true;
    // The output of an array's task is named slurm-4711_3.out.
    if (word.starts_with("slurm:") && job.contains(until_any(after(word, ":"), "_+"))) return true;
  }
  return job.contains(subject.process);
}

}  // namespace cmwatch
