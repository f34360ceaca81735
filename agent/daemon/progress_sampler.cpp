#include "agent/daemon/progress_sampler.h"

#include <infiniband/verbs.h>

#include <algorithm>

#include "agent/model/progress.h"
#include "probes/common/clock.h"
#include "probes/common/threads.h"
#include "probes/common/unix_socket.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kPasses = 3;
constexpr Nanos kPassPeriod = 1250 * kMillisecond;
constexpr std::size_t kMaxProcesses = 1024;
constexpr std::size_t kMaxQpsOfProcess = 512;
constexpr std::size_t kMaxQpsOfDevice = 1024;
// So many QPs that stand still stand for those that were left out.
constexpr std::size_t kTellingQps = 128;
// An adapter may stretch NCCL's timeout of 4.3 s to four times that.
constexpr Nanos kBetweenTimeouts = 20 * kSecond;

using Threads = std::map<std::uint32_t, ThreadState>;

struct SampledProcess {
  Subject subject{};
  std::vector<QpRef> qps{};
  std::uint32_t failed = 0;
  std::size_t hidden = 0;  // that cannot be asked for
  Nanos newest = 0;        // when its last QP was connected
};

struct SampledDevice {
  std::map<std::uint32_t, SampledProcess> processes{};
  std::size_t qps = 0;
  bool is_shared = false;
  std::shared_ptr<DeviceWorker> worker{};
  std::vector<std::uint32_t> numbers{};
  std::future<DeviceReading> pending{};
  std::vector<DeviceReading> readings{};
};

std::map<std::string, SampledDevice> find_job(const Monitor& monitor, const JobNames& job) {
  std::map<std::string, SampledDevice> devices;
  monitor.list([&](const ConnectionRow& row) {
    if (row.qp == 0) return;
    SampledDevice& device = devices[row.subject.device.text()];
    ++device.qps;
    const bool is_ours =
        row.subject.owner.pid != 0 && is_of_job(row.subject.owner, job) && device.processes.size() < kMaxProcesses;
    device.is_shared = device.is_shared || !is_ours;
    if (!is_ours) return;
    SampledProcess& process = device.processes[row.subject.owner.pid];
    process.subject = row.subject;
    process.newest = std::max(process.newest, row.since);
    if (row.failed) ++process.failed;
    if (!row.qp_in_error) process.qps.push_back({row.subject.destination.host(), row.qp, row.remote_qp});
  });
  std::erase_if(devices, [](const auto& device) { return device.second.processes.empty(); });
  return devices;
}

// Processes take turns. The order is the same at both ends of a connection, so that both tend to be read.
void choose_qps(SampledDevice& device) {
  const auto readable = device.worker->readable_qps();
  std::vector<std::pair<std::size_t, std::uint32_t>> turns;
  for (auto& [pid, process] : device.processes) {
    std::ranges::sort(process.qps, {},
                      [](const QpRef& qp) { return std::pair((qp.number + qp.remote) * 0x9e3779b1U, qp.number); });
    std::size_t turn = 0;
    for (const QpRef& qp : process.qps) {
      if (!readable.contains(qp.number)) {
        ++process.hidden;
      } else if (turn < kMaxQpsOfProcess) {
        turns.emplace_back(turn++, qp.number);
      }
    }
  }
  std::ranges::sort(turns);
  turns.resize(std::min({turns.size(), kMaxQpsOfDevice, device.worker->affordable_qps(kPasses)}));
  for (const auto& [turn, number] : turns) device.numbers.push_back(number);
}

ProcessState state_in(std::string_view wait_channel, ProcessState otherwise) {
  const auto has = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return contains(wait_channel, part); });
  };
  if (has({"refrigerator", "freezer"})) return ProcessState::frozen;
  if (has({"destroy_id", "destroy_qp", "uverbs_destroy", "ucma_destroy"})) return ProcessState::in_destroy;
  return has({"nfs", "rpc_", "lustre", "cl_sync_io", "osc_", "cxiWait", "ceph", "fuse", "request_wait_answer", "xfs",
              "xlog", "ext4", "jbd2", "folio_", "on_page", "lock_page", "dirty_pages", "io_schedule", "sb_start_write"})
             ? ProcessState::in_file_system
             : otherwise;
}

// `wait_channels` has a line "TID FUNCTION" for each thread, and begins with a newline.
ProgressSample sample_threads(std::uint32_t pid, std::span<const Threads> passes, std::string_view wait_channels) {
  ProgressSample sample;
  const bool frozen = is_frozen(pid);
  for (const auto& [tid, last] : passes.back()) {
    const auto always = [&, tid = tid](auto test) {
      return std::ranges::all_of(passes, [&](const Threads& pass) { return pass.contains(tid) && test(pass.at(tid)); });
    };
    const auto first = passes.front().find(tid);
    const Nanos used = last.cpu_time - (first != passes.front().end() ? first->second.cpu_time : 0);
    sample.cpu_time += used;
    const auto channel = until_any(after(wait_channels, "\n" + std::to_string(tid) + " "), "\n");
    ProcessState state = last.state == 'R' ? ProcessState::running : ProcessState::sleeping;
    if (always([](const ThreadState& then) { return then.state == 'T' || then.state == 't'; })) {
      state = ProcessState::stopped;
    } else if (always(std::mem_fn(&ThreadState::is_uninterruptible))) {
      state = state_in(channel, ProcessState::blocked);
    } else if (used == 0 && last.state == 'S') {
      state = frozen ? ProcessState::frozen : state_in(channel, state);
    }
    if (state < sample.state || (state == sample.state && tid != pid)) continue;
    sample.state = state;
    sample.thread = tid;
    sample.wait_channel = channel != "0" && state != ProcessState::running ? printable(channel, 64) : "";
  }
  return sample;
}

void sample_counters(const SampledDevice& device, ProgressSample& sample) {
  const DeviceActivity &first = device.readings.front().activity, &last = device.readings.back().activity;
  sample.times_out =
      last.timed_out > first.read || (last.timed_out > last.busy && last.timed_out > last.read - kBetweenTimeouts);
  sample.sends_rnr = last.levels.rnr_sent != first.levels.rnr_sent;
  sample.gets_rnr = last.levels.rnr_received != first.levels.rnr_received;
  for (const LinkSampled& link : compare_levels(device.readings.front().link, device.readings.back().link))
    sample.is_paused = sample.is_paused || (link.measure == LinkMeasure::pause && 2 * link.amount >= link.whole);
}

// Returns the most packets that one QP has passed. A sender goes back at each retry, so its PSN then shows nothing.
std::uint32_t sample_qps(const SampledDevice& device, const SampledProcess& process, ProgressSample& sample,
                         std::vector<QpRef>& listed) {
  std::uint32_t most = 0;
  for (const QpRef& qp : process.qps) {
    std::vector<const rdma_netlink::Qp*> seen;
    for (const DeviceReading& reading : device.readings) {
      const auto at = reading.qps.find(qp.number);
      if (at != reading.qps.end() && at->second.remote == qp.remote) seen.push_back(&at->second);
    }
    if (seen.size() < device.readings.size()) continue;
    --sample.unread_qps;
    if (seen.back()->state == IBV_QPS_ERR) ++sample.failed_qps;
    most = std::max(most, psn_distance(seen.front()->receive_psn, seen.back()->receive_psn));
    if (!sample.times_out && !sample.gets_rnr)
      most = std::max(most, psn_distance(seen.front()->send_psn, seen.back()->send_psn));
    std::uint32_t furthest = seen.front()->send_psn;
    for (const rdma_netlink::Qp* then : seen) {
      if (psn_distance(furthest, then->send_psn) < 1U << 23U) furthest = then->send_psn;
    }
    listed.push_back(qp);
    sample.send_psns.push_back(furthest);
    sample.receive_psns.push_back(seen.back()->receive_psn);
  }
  return most;
}

Traffic traffic_of(std::uint32_t packets, std::uint32_t keepalives) {
  return packets == 0 ? Traffic::none : packets <= keepalives ? Traffic::single_packets : Traffic::data;
}

std::uint32_t keepalives_of_qp(Nanos within) { return static_cast<std::uint32_t>(2 + within / kSecond); }

void sample_traffic(const SampledDevice& device, const SampledProcess& process, ProgressSample& sample,
                    std::vector<QpRef>& listed) {
  const DeviceReading &first = device.readings.front(), &last = device.readings.back();
  const DeviceActivity& history = last.activity;
  const Nanos length = history.read - first.activity.read;
  sample_counters(device, sample);
  const bool retries =
      sample.times_out || sample.sends_rnr || sample.gets_rnr || history.levels.gaps != first.activity.levels.gaps;
  const Traffic of_device = traffic_of(
      std::max(history.levels.traffic - first.activity.levels.traffic, last.packets_sent - first.packets_sent),
      DeviceActivity::keepalive_packets(device.qps, length));
  sample.traffic = traffic_of(sample_qps(device, process, sample, listed), keepalives_of_qp(length));
  const bool qps_tell = sample.unread_qps == 0 || (retries && process.hidden == 0 && listed.size() >= kTellingQps);
  if (sample.traffic != Traffic::data && !qps_tell)
    sample.traffic = of_device == Traffic::data && (device.is_shared || retries) ? Traffic::unknown : of_device;
  if (sample.traffic == Traffic::data || sample.traffic == Traffic::unknown) return;
  const auto since = [&](Nanos time) { return history.read - std::max(time, process.newest); };
  if (sample.traffic == Traffic::none)
    sample.silent_for = std::max(length, of_device == Traffic::none ? since(history.heard) : 0);
  const Nanos busy =
      std::max(history.port_busy, sample.sends_rnr || sample.gets_rnr ? history.busy_without_rnr : history.busy);
  sample.idle_for = std::max(length, retries || of_device != Traffic::data ? since(busy) : 0);
}

// Where others keep the device busy, only this shows that a job has stood still for long.
void add_earlier(const Fact& earlier, const Fact& fact, ProgressSample& sample) {
  const ProgressSample& before = *earlier.progress;
  if (earlier.device != fact.device || earlier.owner != fact.owner || sample.idle_for == 0 || before.idle_for == 0 ||
      sample.unread_qps + before.unread_qps > 0 || !earlier.qps || !fact.qps ||
      !std::ranges::equal(earlier.qps->owners.front().qps, fact.qps->owners.front().qps, {}, &QpRef::number,
                          &QpRef::number))
    return;
  std::uint32_t most = 0;
  for (std::size_t i = 0; i < sample.send_psns.size(); ++i)
    most = std::max({most, psn_distance(before.send_psns[i], sample.send_psns[i]),
                     psn_distance(before.receive_psns[i], sample.receive_psns[i])});
  const Nanos passed = fact.last - earlier.last;
  if (most == 0) sample.silent_for = std::max(sample.silent_for, before.silent_for + passed);
  if (most <= keepalives_of_qp(passed)) sample.idle_for = std::max(sample.idle_for, before.idle_for + passed);
}

}  // namespace

std::vector<Fact> sample_progress(const ProgressSources& sources, const JobNames& job, std::span<const Fact> earlier) {
  auto devices = find_job(sources.monitor, job);
  if (devices.empty()) return {};
  std::map<std::uint32_t, std::vector<Threads>> threads;
  for (auto& [name, device] : devices) {
    device.worker = sources.devices.worker_of(name);
    if (device.worker) choose_qps(device);
    for (const auto& [pid, process] : device.processes) threads[pid];
  }
  // The probe answers within a second.
  const UniqueFd probe = connect_unix(sources.wait_channels).value_or({});
  const Nanos began = monotonic_now();
  for (std::size_t pass = 0; pass < kPasses; ++pass) {
    const Nanos next = monotonic_now() + kPassPeriod;
    const auto left = [&] { return std::chrono::nanoseconds(next - monotonic_now()); };
    for (auto& [name, device] : devices) {
      if (device.worker) device.pending = device.worker->read(device.numbers, next);
    }
    for (auto& [pid, passes] : threads) passes.push_back(monotonic_now() < next ? threads_of(pid) : Threads());
    for (auto& [name, device] : devices) {
      if (!device.pending.valid() || device.pending.wait_for(left()) != std::future_status::ready) continue;
      DeviceReading reading = device.pending.get();
      if (reading.activity.read != 0) device.readings.push_back(std::move(reading));
    }
    if (pass + 1 < kPasses) std::this_thread::sleep_for(left());
  }
  std::string wait_channels(std::size_t{256} << 10U, '\n');
  wait_channels.resize(1 + std::max<ssize_t>(::read(probe.get(), &wait_channels[1], wait_channels.size() - 1), 0));

  std::vector<Fact> facts;
  const Nanos ended = monotonic_now();
  for (const auto& [name, device] : devices) {
    for (const auto& [pid, process] : device.processes) {
      Fact& fact = facts.emplace_back(fact_about(FactKind::progress_sampled, process.subject, ended));
      fact.peer = {};
      fact.service = 0;
      fact.begin = began;
      fact.id = static_cast<std::uint64_t>(began) + facts.size();
      ProgressSample sample = sample_threads(pid, threads.at(pid), wait_channels);
      sample.unread_qps = static_cast<std::uint32_t>(process.qps.size());
      sample.failed_qps = process.failed;
      sample.shares_device = device.is_shared;
      std::vector<QpRef> listed;
      if (device.readings.size() > 1) sample_traffic(device, process, sample, listed);
      if (sample.traffic == Traffic::data) sample.send_psns = sample.receive_psns = {};
      if (!sample.send_psns.empty()) fact.qps = std::make_shared<QpList>(QpList{{{fact.owner, std::move(listed)}}});
      for (const Fact& before : earlier) add_earlier(before, fact, sample);
      fact.progress = std::make_shared<ProgressSample>(std::move(sample));
    }
  }
  return facts;
}

}  // namespace cmwatch
