#include "probes/kernel/tracer.h"

#include <sys/stat.h>

#include <algorithm>
#include <random>

#include "probes/common/files.h"

namespace cmwatch::kernel {
namespace {

constexpr const char* kDevices = "/sys/class/infiniband/";

bool needs_identity(Kind kind) {
  switch (kind) {
    case Kind::cm_attach:
    case Kind::cm_send:
    case Kind::cm_destroy:
    case Kind::cm_destroy_enter:
    case Kind::cm_destroy_timeout:
    case Kind::cm_device_removed:
      return true;
    default:
      return false;
  }
}

std::uint64_t random_salt() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

// Equal for equal addresses. Half of the bits are dropped, so the address cannot be worked back from it.
std::uint64_t hide_address(std::uint64_t address, std::uint64_t salt) {
  std::seed_seq mixer{address, address >> 32U, salt, salt >> 32U};
  std::uint32_t hidden = 0;
  mixer.generate(&hidden, &hidden + 1);
  return hidden;
}

}  // namespace

Result<std::unique_ptr<Tracer>> Tracer::start(std::size_t buffer_kib, bool use_kprobes, EventSink sink) {
  auto instance = TraceInstance::create(buffer_kib);
  if (!instance) return instance.error();
  std::unique_ptr<Tracer> tracer(new Tracer(std::move(*instance), buffer_kib, use_kprobes, std::move(sink)));
  if (tracer->buffers_.empty()) return errno_error("cannot open the trace buffers");
  return tracer;
}

Tracer::Tracer(std::unique_ptr<TraceInstance> instance, std::size_t buffer_kib, bool use_kprobes, EventSink sink)
    : instance_(std::move(instance)),
      buffers_(*instance_, buffer_kib),
      signals_(*instance_, use_kprobes),
      threads_([this] { return instance_->saved_thread_names(); }),
      sink_(std::move(sink)),
      salt_(random_salt()) {}

void Tracer::drain() {
  buffers_.drain([this](Nanos time, std::string_view data) { accept_record(time, data); }, sink_);
}

void Tracer::refresh() {
  drain();
  wants_refresh_ = false;
  modules_.reset();
  signals_.refresh(sink_);
  if ((signals_.kprobe_coverage().value & ability::kQpEvents) != 0) learn_device_addresses();
}

void Tracer::accept_record(Nanos time, std::string_view data) {
  const auto* armed = signals_.find(Record::type_of(data));
  if (armed == nullptr) return;
  const Signal& signal = *armed->signal;
  const Record record(armed->format, data);
  const bool from_kprobe = !signal.arguments.empty();
  Event event{.time = time,
              .kind = signal.kind,
              .origin = from_kprobe ? Origin::kprobe : Origin::tracefs,
              .tid = static_cast<std::uint32_t>(record.number("common_pid")),
              .code = signal.code};
  if (signal.fill != nullptr) signal.fill(record, event);

  if (&signal == &device_lookup()) {
    const bool ours = event.tid == static_cast<std::uint32_t>(::gettid());
    if (ours && !device_being_read_.empty()) device_by_address_[event.id] = device_being_read_;
    return;
  }
  if (signal.kind == Kind::tick) {  // a module came or went
    wants_refresh_ = true;
    modules_.reset();
    return;
  }
  if (event.kind == Kind::cm_device_added) wants_refresh_ = true;
  if (from_kprobe) replace_kernel_address(event);
  if (needs_identity(event.kind)) {
    const ProcessIdentity& who = threads_.identify(event.tid, time);
    event.pid = who.pid;
    event.process = who.name;
    event.workload = who.workload;
  }
  sink_(event);
}

void Tracer::replace_kernel_address(Event& event) {
  const std::uint64_t address = std::exchange(event.id, 0);
  if (event.kind == Kind::cm_destroy_timeout) {
    event.id = hide_address(address, salt_);
  } else if (event.kind == Kind::cm_qp_owner) {
    if (!modules_) modules_.emplace(read_file("/proc/modules").value_or({}));
    event.text = modules_->module_at(address);
  } else if (const auto device = device_by_address_.find(address); device != device_by_address_.end()) {
    event.device = device->second;
  }
}

// A QP event gives only its device's address, and the name's offset differs between builds. Reading a GID from sysfs
// passes that same address to a function that we can watch, and is answered from the kernel's cache.
void Tracer::learn_device_addresses() {
  decltype(devices_learnt_) devices;
  for (const std::string& device : list_directory(kDevices)) {
    struct stat info {};
    if (::stat((kDevices + device + "/ports").c_str(), &info) == 0) devices.emplace(device, info.st_ino);
  }
  if (devices == devices_learnt_) return;
  const bool only_removals =
      std::includes(devices_learnt_.begin(), devices_learnt_.end(), devices.begin(), devices.end());
  devices_learnt_ = devices;
  if (only_removals || !signals_.resume_kprobe(device_lookup())) return;

  device_by_address_.clear();
  for (const auto& [device, inode] : devices) {
    const std::string ports = kDevices + device + "/ports/";
    const auto numbers = list_directory(ports);
    // The directory is still being filled in: come back at the next refresh.
    if (numbers.empty() || !path_exists(ports + numbers.front() + "/gids/0")) {
      devices_learnt_.erase({device, inode});
      continue;
    }
    device_being_read_ = device;
    read_line(ports + numbers.front() + "/gids/0");
    drain();
  }
  device_being_read_.clear();
  signals_.suspend_kprobe(device_lookup());
}

}  // namespace cmwatch::kernel
