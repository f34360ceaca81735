#include "probes/kernel/tracer.h"

#include <random>

#include "probes/common/files.h"

namespace cmwatch::kernel {
namespace {

// A structure that does not fit this often, and never has, is laid out in a way that we do not know.
constexpr int kMisreadsTolerated = 8;

bool is_worth_sending(const Event& event) {
  // A new device raises these before its address is learnt, and netlink then gives its ports' state.
  if (event.is<PortEvent>()) return !event.device.empty();
  const auto* returned = event.as<ResolveReturned>();
  return returned == nullptr || returned->error != 0 || returned->module != "rdma_ucm";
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

Result<std::unique_ptr<Tracer>> Tracer::start(const TracerOptions& options, TimeMerger& merger) {
  auto instance = TraceInstance::create(options.buffer_kib);
  if (!instance) return instance.error();
  std::unique_ptr<Tracer> tracer(new Tracer(std::move(*instance), options, merger));
  if (tracer->buffers_.empty()) return errno_error("cannot open the trace buffers");
  return tracer;
}

Tracer::Tracer(std::unique_ptr<TraceInstance> instance, const TracerOptions& options, TimeMerger& merger)
    : instance_(std::move(instance)),
      buffers_(*instance_, options.buffer_kib),
      signals_(*instance_, options.kprobes),
      threads_([this] { return instance_->saved_thread_names(); }, options.prober_uid),
      merger_(merger),
      salt_(random_salt()) {}

void Tracer::drain() {
  buffers_.drain([this](Nanos time, std::string_view data) { accept_record(time, data); }, sink_);
}

void Tracer::refresh() {
  drain();
  wants_refresh_ = false;
  modules_.reset();
  signals_.refresh(sink_);
  devices_.forget_gids();
  if (!signals_.kprobe_coverage().as<Coverage>()->up || !devices_.has_new_devices()) return;
  if (!signals_.resume_kprobe(signals::device_lookup())) return;
  devices_.learn([this] { drain(); });
  signals_.suspend(signals::device_lookup());
}

void Tracer::accept_record(Nanos time, std::string_view data) {
  const auto* armed = signals_.find(Record::type_of(data));
  if (armed == nullptr) return;
  const Signal& signal = *armed->signal;
  if (signal.read == nullptr) {  // a module came or went
    wants_refresh_ = true;
    modules_.reset();
    return;
  }
  const Record record(armed->format, data);
  signals::Hit hit;
  Event& event = hit.event;
  event.time = time;
  event.origin = signal.is_kprobe() ? Origin::kprobe : Origin::tracefs;
  event.tid = record.uint32({"common_pid"});
  signal.read(record, hit);
  if (&signal == &device_lookup_) {
    if (event.tid == static_cast<std::uint32_t>(::gettid())) devices_.looked_up(hit.device_address);
    return;
  }
  if (event.is<DeviceAdded>()) wants_refresh_ = true;
  if (event.is<DeviceMoving>()) mover_ = event.tid;
  if (event.is<DeviceRemoved>() && std::exchange(mover_, 0) != event.tid) devices_.removed(event.device);
  if (event.is<PortEvent>()) devices_.forget_gids();
  check_layout(hit);
  replace_kernel_addresses(hit);
  if (hit.wanted && !devices_.complete(hit)) {
    if (hit.setup.devx || !event.is<QpMoved>()) return;
    event.payload = QpMoved{};  // or its failure would be laid on the thread's call before it
  }
  if (!hit.wanted || !is_worth_sending(event)) return;
  if (signal.names_thread && !hit.anonymous) {
    const ThreadNames::Owner& who = threads_.identify(event.tid, time);
    event.pid = who.pid;
    event.uid = who.uid;
    event.process = who.name;
    event.workload = who.workload;
  }
  merger_.add(event);
}

void Tracer::replace_kernel_addresses(signals::Hit& hit) {
  Payload& payload = hit.event.payload;
  if (auto* timeout = payload.as<CmDestroyTimedOut>()) timeout->object = hide_address(timeout->object, salt_);
  if (auto* owner = payload.as<KernelQpOwner>()) owner->module = module_at(hit.caller_address);
  if (auto* returned = payload.as<ResolveReturned>()) returned->module = module_at(hit.caller_address);
}

std::string Tracer::module_at(std::uint64_t address) {
  if (!modules_) modules_.emplace(read_file("/proc/modules").value_or({}));
  return modules_->module_at(address);
}

void Tracer::check_layout(const signals::Hit& hit) {
  if (!hit.event.is<QpMoved>()) return;
  layout_fits_ = layout_fits_ || hit.device_address != 0;
  if (hit.misread && !layout_fits_ && ++misreads_ == kMisreadsTolerated)
    signals_.give_up_on_qps("ib_core has no BTF, and its struct ib_qp has a layout that cmwatch does not know");
}

}  // namespace cmwatch::kernel
