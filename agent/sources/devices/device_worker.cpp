#include "agent/sources/devices/device_worker.h"

#include <algorithm>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// A driver takes a device apart within seconds of the port event or the log line that announces it.
constexpr Nanos kQuietTime = 30 * kSecond;
constexpr std::size_t kMaxQueued = 4096;
constexpr std::size_t kMaxRequests = 16;
// For the counters of one reading, most of them those of ethtool.
constexpr std::size_t kCounterQueries = 25;

}  // namespace

DeviceWorker::DeviceWorker(std::uint32_t index, const std::shared_ptr<QueryGate>& gate,
                           std::optional<std::uint32_t> failures)
    : index_(index), gate_(gate), port_reader_(index, gate), failures_(failures), alive_until_(monotonic_now()) {}

void DeviceWorker::run() {
  DeviceWatcher watcher(index_, *this);
  std::unique_lock lock(mutex_);
  if (!gate_) rest(lock, kLatestTime);
  while (!stopping_) {
    read_ports(lock);
    if (const auto abilities = std::exchange(abilities_, std::nullopt)) watcher.kprobes_changed(*abilities);
    for (const std::uint32_t number : std::exchange(awaiting_data_, {})) watcher.await_data(number);
    lock.unlock();
    watcher.look();
    lock.lock();
    const Nanos next = alive_until_ = now() + DeviceWatcher::kPeriod;
    while (rest(lock, next, [&] { return !requests_.empty(); })) {
      Request request = std::move(requests_.front());
      requests_.pop_front();
      lock.unlock();
      request.answer.set_value(answer(watcher, request));
      lock.lock();
    }
  }
}

void DeviceWorker::read_ports() {
  std::unique_lock lock(mutex_);
  read_ports(lock);
}

void DeviceWorker::read_ports(std::unique_lock<std::mutex>& lock) {
  if (stopping_ || now() < schedule_.due()) return;
  const PortSchedule::Work work = schedule_.take(reads_ports_since_ = now());
  const std::string name = name_;
  lock.unlock();
  std::vector<Event> events;
  const bool is_listed = port_reader_.read(name, work, [&](const Event& event) { events.push_back(event); });
  lock.lock();
  mail_.events.insert(mail_.events.end(), events.begin(), events.end());
  schedule_.is_wanted = schedule_.is_wanted || !is_listed;
  schedule_.is_down_infiniband = port_reader_.is_down_infiniband();
  reads_ports_since_ = kLatestTime;
  changed_.notify_all();
}

void DeviceWorker::reschedule(const std::function<void(PortSchedule&)>& change) {
  const std::lock_guard lock(mutex_);
  if (schedule_.due() > now()) rescheduled_ = now();
  change(schedule_);
  changed_.notify_all();
}

Nanos DeviceWorker::ports_due() {
  const std::lock_guard lock(mutex_);
  return std::min(reads_ports_since_, std::max(schedule_.due(), rescheduled_));
}

void DeviceWorker::await_first_listing(Nanos deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::nanoseconds(deadline - now()),
                    [&] { return !schedule_.is_seen || (schedule_.listed != 0 && reads_ports_since_ == kLatestTime); });
}

std::size_t DeviceWorker::affordable_qps(std::size_t readings) {
  // The watcher spends some meanwhile.
  return std::max(gate_->spare(now()) / readings, 2 * kCounterQueries) - 2 * kCounterQueries;
}

std::future<DeviceReading> DeviceWorker::read(std::vector<std::uint32_t> numbers, Nanos deadline) {
  const std::lock_guard lock(mutex_);
  if (requests_.size() >= kMaxRequests) return {};
  changed_.notify_all();
  return requests_.emplace_back(Request{std::move(numbers), deadline}).answer.get_future();
}

// A driver that we know may be asked for a connected QP by its number, whether the kernel guards queries or not.
DeviceReading DeviceWorker::answer(DeviceWatcher& watcher, const Request& request) {
  constexpr std::size_t kBatch = 64;
  const auto may_ask = [&](std::size_t count) { return now() < request.deadline && gate_->spare(now()) >= count; };
  const auto activity = may_ask(kCounterQueries) ? watcher.read_activity() : std::nullopt;
  if (!activity) return {};
  std::unique_lock lock(mutex_);
  const std::string port = port_directory(name_, 1);
  lock.unlock();
  DeviceReading reading{*activity, activity->levels.sent.value_or(activity->port_packets.value_or(0)), read_link(port)};
  spend(Query::port, reading.link.counters.empty() ? 1 : kCounterQueries);
  for (std::span rest(request.numbers); !rest.empty() && activity->levels.has_live_psns;) {
    const auto batch = rest.first(std::min(rest.size(), kBatch));
    if (!may_ask(batch.size())) break;
    for (const rdma_netlink::Qp& qp : ask_for(batch).value_or({})) reading.qps[qp.number] = qp;
    spend(Query::qp, batch.size());
    rest = rest.subspan(batch.size());
  }
  return reading;
}

void DeviceWorker::kprobes_changed(std::int64_t abilities) {
  const std::lock_guard lock(mutex_);
  abilities_ = abilities;
}

void DeviceWorker::disturbed(Nanos time) {
  const std::lock_guard lock(mutex_);
  disturbed_ = std::max(disturbed_, time);
}

void DeviceWorker::renamed(const std::string& name) {
  const std::lock_guard lock(mutex_);
  name_ = name;
}

void DeviceWorker::connected(std::uint32_t number, std::uint32_t remote, std::size_t limit) {
  const std::lock_guard lock(mutex_);
  if (known_.size() < limit) known_[number] = remote;
}

void DeviceWorker::await_data(std::uint32_t number) {
  const std::lock_guard lock(mutex_);
  if (awaiting_data_.size() < kMaxQueued) awaiting_data_.push_back(number);
}

void DeviceWorker::uses_ack_timeout(std::uint8_t timeout) {
  const std::lock_guard lock(mutex_);
  longest_ack_timeout_ = known_.empty() ? timeout : std::max(longest_ack_timeout_, timeout);
}

std::uint8_t DeviceWorker::longest_ack_timeout() {
  const std::lock_guard lock(mutex_);
  return longest_ack_timeout_;
}

void DeviceWorker::ended(std::uint32_t number) {
  const std::lock_guard lock(mutex_);
  known_.erase(number);
}

void DeviceWorker::heard_kprobes_until(Nanos time) {
  const std::lock_guard lock(mutex_);
  heard_until_ = time;
  if (heard_until_ >= awaited_) changed_.notify_all();
}

void DeviceWorker::await_kprobes() {
  std::unique_lock lock(mutex_);
  awaited_ = now();
  rest(lock, awaited_ + 3 * kSecond, [&] { return heard_until_ >= awaited_; });
  awaited_ = kLatestTime;
}

void DeviceWorker::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

DeviceWorker::Mail DeviceWorker::take_mail() {
  const std::lock_guard lock(mutex_);
  if (mail_.events.size() >= kMaxQueued) changed_.notify_all();
  return std::exchange(mail_, {});
}

bool DeviceWorker::hangs(Nanos time) {
  const std::lock_guard lock(mutex_);
  return time - alive_until_ > kHang;
}

Result<rdma_netlink::DeviceInfo> DeviceWorker::info() {
  auto info = rdma_netlink::device_info(index_);
  if (info) ports_ = info->ports;
  return info;
}

PortCounters DeviceWorker::device_counters() {
  std::unique_lock lock(mutex_);
  const std::string directory = "/sys/class/infiniband/" + name_ + "/hw_counters";
  lock.unlock();
  return cmwatch::device_counters(directory);
}

std::optional<std::uint32_t> DeviceWorker::packets_sent() {
  std::unique_lock lock(mutex_);
  const std::string counter = "/sys/class/infiniband/" + name_ + "/ports/1/counters/port_xmit_packets";
  lock.unlock();
  const auto packets = leading_number<std::uint64_t>(read_line(counter));
  return packets ? std::optional(static_cast<std::uint32_t>(*packets)) : std::nullopt;
}

WatchedDevice::KnownQps DeviceWorker::known_qps(std::size_t most) {
  const std::lock_guard lock(mutex_);
  return {known_.begin(), std::next(known_.begin(), static_cast<std::ptrdiff_t>(std::min(most, known_.size())))};
}

Result<std::vector<rdma_netlink::Qp>> DeviceWorker::ask_for(std::span<const std::uint32_t> numbers) {
  return rdma_netlink::qps_by_number(index_, ports_, numbers);
}

// A device that is being removed has left the list of devices, and still answers to its index.
bool DeviceWorker::is_quiet() {
  const bool listed = rdma_netlink::devices().value_or({}).contains(index_);
  const std::lock_guard lock(mutex_);
  return listed && !stopping_ && now() - disturbed_ > kQuietTime;
}

Nanos DeviceWorker::now() { return monotonic_now(); }

Nanos DeviceWorker::spend(Query query, std::size_t count) {
  std::unique_lock lock(mutex_);
  read_ports(lock);  // a listing of many QPs may go on for long
  alive_until_ = now();
  return gate_->spend(query, count, alive_until_);
}

void DeviceWorker::hold_back(Delay why, Nanos duration) {
  std::unique_lock lock(mutex_);
  mail_.held_back[number(why)] += duration;
  rest(lock, alive_until_ = now() + duration);
}

void DeviceWorker::heard_peers(Nanos since) {
  const std::lock_guard lock(mutex_);
  mail_.heard_peers_since = since;
}

std::optional<std::uint32_t> DeviceWorker::keep_failures(std::uint32_t total) {
  const std::lock_guard lock(mutex_);
  if (failures_ != total) mail_.failures = total;
  return std::exchange(failures_, total);
}

void DeviceWorker::yield(Event event) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopping_ || mail_.events.size() < kMaxQueued; });
  if (event.is<LinkSampled>()) event.device = name_;
  if (!stopping_) mail_.events.push_back(event);
  alive_until_ = now();
}

bool DeviceWorker::rest(std::unique_lock<std::mutex>& lock, Nanos until, const std::function<bool()>& wakes) {
  for (read_ports(lock); !stopping_ && now() < until; read_ports(lock)) {
    if (wakes && wakes()) return true;
    changed_.wait_for(lock, std::chrono::nanoseconds(std::min(until, schedule_.due()) - now()));
  }
  return false;
}

}  // namespace cmwatch
