#include "probes/kernel/kernel_log.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <array>
#include <filesystem>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/result.h"
#include "probes/events/text.h"

namespace cmwatch::kernel {
namespace {

constexpr std::size_t kTailLines = 100;
constexpr std::size_t kTailLineLength = 300;
constexpr std::size_t kLongestRecord = 8192;
constexpr int kRecordsPerDrain = 2000;
constexpr int kPrioritiesPerFacility = 8;
constexpr Nanos kEndOfReport = 500 * kMillisecond;

}  // namespace

KernelLog::KernelLog(EventSink sink) : KernelLog(std::move(sink), UniqueFd(), "/sys") {
  device_.reset(::open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!device_) error_ = errno_error("cannot read /dev/kmsg").message;
  while (device_ && read_record(false)) {
  }
  learn_devices();
}

KernelLog::KernelLog(EventSink sink, UniqueFd records, std::string sysfs)
    : sink_(std::move(sink)), device_(std::move(records)), sysfs_(std::move(sysfs)) {}

void KernelLog::drain() {
  for (int i = 0; i < kRecordsPerDrain && device_ && read_record(true); ++i) {
  }
  if (flush_at_ && monotonic_now() > *flush_at_) {
    flush_at_.reset();
    reader_.flush();
  }
}

// A record is "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT\n", and then lines of properties.
bool KernelLog::read_record(bool is_news) {
  std::array<char, kLongestRecord> buffer;
  const ssize_t size = ::read(device_.get(), buffer.data(), buffer.size());
  if (size < 0 && (errno == EPIPE || errno == EINTR))
    return true;  // after an overrun, the next sequence tells its size
  if (size < 0 && errno == EAGAIN) return false;
  if (size <= 0) {
    error_ = errno_error("cannot read /dev/kmsg", size < 0 ? errno : ENODATA).message;
    device_.reset();
    return false;
  }
  std::string_view record(buffer.data(), static_cast<std::size_t>(size));
  auto header = take_until(record, ';');
  const auto priority = leading_number(take_until(header, ',')).value_or(0);
  const auto sequence = leading_number<std::uint64_t>(take_until(header, ',')).value_or(0);
  const auto microseconds = leading_number<std::int64_t>(header).value_or(0);
  const auto message = until_any(record, "\n");

  tail_.push_back(fmt::format("[{:5}.{:06}] {}\n", microseconds / 1'000'000, microseconds % 1'000'000,
                              message.substr(0, kTailLineLength)));
  if (tail_.size() > kTailLines) tail_.pop_front();
  const auto expected = std::exchange(next_sequence_, sequence + 1).value_or(sequence);
  if (!is_news) return true;

  // The log's own clock drifts from the monotonic one, so a line counts from when it is read.
  const Nanos now = monotonic_now();
  if (sequence > expected) {
    sink_(loss_event(now, Source::kmsg, static_cast<std::int64_t>(sequence - expected), "the kernel log wrapped"));
  }
  // Lines that processes write never have the kernel's facility, 0.
  if (priority < kPrioritiesPerFacility) reader_.read({.message = trim(message), .time = now, .timed = true});
  // A busy log must not hold a failure back, but a stack goes on for as long as its lines come.
  if (!flush_at_ || reader_.in_stack()) flush_at_ = now + kEndOfReport;
  return true;
}

void KernelLog::on_event(const std::string& /*host*/, const Event& event, std::uint64_t /*tag*/) {
  // A dump of all tasks may catch a destroy that is about to return.
  const auto* task = event.as<LoggedHungTask>();
  const auto* sign = event.as<LoggedSign>();
  const bool is_glimpse =
      task != nullptr ? task->blocked == 0 : sign != nullptr && is_stack(sign->sign) && sign->status == 0;
  if (is_glimpse || event.origin != Origin::kmsg) return;
  if (const auto* timeout = event.as<LoggedTimeout>()) has_prior_states_ = timeout->prior_state.has_value();
  Event named = event;
  if (!event.device.empty()) {
    const auto device = rdma_name_of(event.device);
    if (!device) return;
    named.device = *device;
  }
  sink_(named);
}

// A driver's core knows its device by the PCI address. A device in recovery has no RDMA name, so the last is kept.
std::optional<std::string> KernelLog::rdma_name_of(const std::string& device) {
  if (contains(device, "/") || device.starts_with('.')) return std::nullopt;
  const bool by_address = contains(device, ":");
  const std::string directory = sysfs_ + (by_address ? "/bus/pci/devices/" : "/class/infiniband/") + device;
  const auto names = list_directory(directory + "/infiniband");
  if (by_address ? !names.empty() : path_exists(directory))
    rdma_names_.put(device, by_address ? names.front() : device);
  if (const std::string* known = rdma_names_.find(device)) return *known;
  return path_exists(directory) ? std::optional(device) : std::nullopt;
}

// A device can be gone by the time that its last lines are read.
void KernelLog::learn_devices() {
  for (const std::string& device : list_directory(sysfs_ + "/class/infiniband")) {
    rdma_names_.put(device, device);
    std::error_code no_bus;
    const auto function = std::filesystem::read_symlink(sysfs_ + "/class/infiniband/" + device + "/device", no_bus);
    if (!no_bus) rdma_names_.put(function.filename(), device);
  }
}

std::string KernelLog::tail() const { return fmt::format("{}", fmt::join(tail_, "")); }

}  // namespace cmwatch::kernel
