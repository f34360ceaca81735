#include "probes/kernel/armed_signals.h"

#include <fmt/format.h>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/kernel/kernel_symbols.h"

namespace cmwatch::kernel {
namespace {

constexpr const char* kNotFiring =
    "kprobes are armed and do not fire: kernel.ftrace_enabled or /sys/kernel/debug/kprobes/enabled is 0";

std::string why_absent(const Signal& tracepoint) {
  const std::string module = tracepoint.module;
  if (module_generation(module) == 0) return module + " is not loaded";
  return module + " is loaded, and was built without the tracepoint " + tracepoint.system + ":" + tracepoint.name;
}

// With these, a send's completion on one CPU can seem to come before its post on another, which looks like a stall.
std::string coarse_clock_source() {
  const std::string source = read_line("/sys/devices/system/clocksource/clocksource0/current_clocksource");
  return source.ends_with("jiffies") ? source : "";
}

}  // namespace

void ArmedSignals::refresh(const EventSink& losses) {
  bool interrupted = instance_.resume();
  for (const Signal& signal : signals::module_changes()) refresh_tracepoint(signal);
  coarse_clock_ = coarse_clock_source();
  for (const Signal& signal : signals::tracepoints()) {
    if (coarse_clock_.empty()) interrupted |= refresh_tracepoint(signal);
    if (!coarse_clock_.empty() && is_armed(signal)) suspend(signal);
  }
  tracepoints_checked_ = monotonic_now();
  // The kernel also empties our buffer when a traced module goes.
  if (interrupted)
    losses(loss_event(tracepoints_checked_, Source::tracefs, 0, "a module was unloaded, or tracing was off"));
  if (kprobes_ == Kprobes::none) return;

  interrupted = refresh_kprobe(signals::kprobe_self_test());
  check_hits(losses);
  for (const Signal& signal : signals::kprobes()) interrupted |= refresh_kprobe(signal);
  if (kprobes_ == Kprobes::all) {
    for (const Signal& signal : signals::qp_kprobes()) interrupted |= refresh_kprobe(signal);
    for (const Signal& signal : signals::devx_signals())
      interrupted |= signal.is_kprobe() ? refresh_kprobe(signal) : refresh_tracepoint(signal);
    for (const Signal& signal : signals::verbs_signals()) refresh_kprobe(signal);
    for (const Signal& signal : signals::process_signals())
      signal.is_kprobe() ? refresh_kprobe(signal) : refresh_tracepoint(signal);
  }
  layouts_.reset();
  if (!interrupted) return;
  for (const Source source : {Source::kprobe, Source::tracefs}) {  // removing the old kprobe emptied the buffer
    losses(loss_event(monotonic_now(), source, 0, "a module was unloaded, or a kprobe was off"));
  }
}

// True if the signal had been armed and was found off.
bool ArmedSignals::refresh_tracepoint(const Signal& signal) {
  const bool was_armed = is_armed(signal);
  if (!was_armed && unsafe_.contains(&signal)) return false;
  const auto enabled = instance_.is_enabled(signal);
  if (was_armed && enabled == true) return false;
  forget(signal);
  if (enabled.has_value() && !enable(signal) && *signal.unsafe_field != '\0') unsafe_.insert(&signal);
  return was_armed;
}

// A kprobe still reads as enabled after its module has gone, so the module's generation decides.
bool ArmedSignals::refresh_kprobe(const Signal& signal) {
  const std::uint64_t generation = module_generation(signal.module);
  const bool was_armed = is_armed(signal);
  const auto tried = tried_generation_.find(&signal);
  if (tried != tried_generation_.end() && tried->second == generation) {
    if (!was_armed || instance_.is_enabled(signal) == true) return false;
  }
  tried_generation_[&signal] = generation;
  refusals_.erase(&signal);
  if (was_armed) disarm_kprobe(signal);

  const bool built_in = generation == 0 && !was_armed && path_exists("/sys/class/infiniband");
  if (generation == 0 && !built_in) return was_armed;
  arm_kprobe(signal);
  return was_armed;
}

Result<> ArmedSignals::define_kprobe(const Signal& signal) {
  std::vector<std::string> alternatives;
  Error unfilled;
  for (const std::string& arguments : signal.arguments) {
    Result<std::string> filled = arguments;
    if (arguments.find('{') != std::string::npos) {
      const auto& layouts = layouts_ ? *layouts_ : layouts_.emplace(BtfLayouts::load());
      filled = layouts ? layouts->fill_in(arguments) : layouts.error();
    }
    if (filled) alternatives.push_back(*filled);
    if (!filled) unfilled = filled.error();
  }
  return alternatives.empty() ? unfilled : instance_.define_kprobe(signal, alternatives);
}

bool ArmedSignals::arm_kprobe(const Signal& signal) {
  if (const auto defined = define_kprobe(signal); !defined) {
    const bool expected =
        module_generation(signal.module) != 0 && (!signal.optional || kernel_has_function(signal.function));
    if (expected) refusals_[&signal] = defined.error().message;
    return false;
  }
  if (enable(signal)) return true;
  refusals_[&signal] = errno_error(std::string("cannot enable the kprobe on ") + signal.function).message;
  instance_.remove_kprobe(signal);
  return false;
}

void ArmedSignals::disarm_kprobe(const Signal& signal) {
  instance_.remove_kprobe(signal);
  forget(signal);
  missed_.erase(signal.name);
  if (&signal == &signals::kprobe_self_test()) self_test_hits_ = 0;
}

bool ArmedSignals::resume_kprobe(const Signal& signal) {
  const std::uint64_t generation = module_generation(signal.module);
  const bool same_module = std::exchange(tried_generation_[&signal], generation) == generation;
  if (same_module && instance_.is_enabled(signal).has_value()) return enable(signal);
  disarm_kprobe(signal);
  return arm_kprobe(signal);
}

void ArmedSignals::suspend(const Signal& signal) {
  instance_.disable(signal);
  forget(signal);
}

bool ArmedSignals::enable(const Signal& signal) {
  auto format = instance_.enable(signal);
  if (!format) return false;
  const std::uint16_t type = format->type;
  types_[&signal] = type;
  if (type >= armed_.size()) armed_.resize(type + 1U);
  armed_[type] = std::make_unique<Armed>(Armed{&signal, *format});
  return true;
}

void ArmedSignals::forget(const Signal& signal) {
  const auto type = types_.extract(&signal);
  if (!type) return;
  // Another signal may have inherited the type already.
  if (const Armed* armed = find(type.mapped()); armed != nullptr && armed->signal == &signal)
    armed_[type.mapped()].reset();
}

void ArmedSignals::check_hits(const EventSink& losses) {
  const Signal& self_test = signals::kprobe_self_test();
  const bool is_tested = is_armed(self_test) && !read_line(signals::kSelfTestFile).empty();
  auto hits = instance_.kprobe_hits();
  const std::int64_t taken = hits[self_test.name].taken;
  const bool fire = std::exchange(self_test_hits_, taken) != taken || !is_tested;
  if (std::exchange(kprobes_fire_, fire) && !fire) losses(loss_event(monotonic_now(), Source::kprobe, 0, kNotFiring));

  // Old kernels, 5.10 among them, count each read of a null pointer as a missed hit of every probe on that function,
  // and record the hit all the same. The entry of a function that no interrupt calls is never really missed.
  for (const Signal& reader : signals::qp_kprobes()) {
    if (!reader.reads_null) continue;
    const std::int64_t null_reads = hits[reader.name].missed;
    for (const Signal& signal : signals::qp_kprobes()) {
      if (std::string_view(signal.function) == reader.function) hits[signal.name].missed -= null_reads;
    }
  }
  for (const auto& [probe, counted] : hits) {
    const std::int64_t total = counted.missed;
    std::int64_t& known = missed_[probe];
    if (total <= known) continue;
    losses(loss_event(monotonic_now(), Source::kprobe, total - known, "missed hits on " + probe));
    known = total;
  }
}

Event ArmedSignals::tracepoint_coverage() const {
  if (!coarse_clock_.empty()) {
    return coverage_event(tracepoints_checked_, Source::tracefs, false, ability::kForbidden,
                          "the clock source " + coarse_clock_ + " is too coarse to put the CM's events in order");
  }
  std::int64_t abilities = 0;
  std::string lacking;
  for (const Signal& signal : signals::tracepoints()) {
    if (is_armed(signal)) {
      abilities |= signal.ability;
    } else if (signal.essential) {
      return coverage_event(tracepoints_checked_, Source::tracefs, false, 0, why_absent(signal));
    } else if (!signal.optional && !unsafe_.contains(&signal)) {
      abilities |= ability::kSomeRefused;
      lacking.append(lacking.empty() ? "the kernel lacks the tracepoints " : ", ").append(signal.name);
    }
  }
  return coverage_event(tracepoints_checked_, Source::tracefs, true, abilities, lacking);
}

std::int64_t ArmedSignals::qp_abilities() const {
  if (!why_qps_are_unread_.empty()) return 0;
  std::int64_t abilities = ability::kQps;
  for (const Signal& signal : signals::qp_kprobes()) {
    if (!is_armed(signal)) return 0;
    if (find(types_.at(&signal))->format.has("self")) abilities |= ability::kQpsWithoutBtf;
  }
  for (const Signal& signal : signals::devx_signals()) abilities |= is_armed(signal) ? signal.ability : 0;
  return abilities;
}

Event ArmedSignals::kprobe_coverage() const {
  if (!kprobes_fire_) return coverage_event(monotonic_now(), Source::kprobe, false, ability::kForbidden, kNotFiring);
  bool any = false;
  std::int64_t abilities = qp_abilities();
  for (const Signal& signal : signals::kprobes()) {
    if (!is_armed(signal)) continue;
    any = any || signal.module == std::string_view("ib_cm");  // the source is up when it sees the CM
    abilities |= signal.ability;
  }
  for (const Signal& signal : signals::process_signals()) abilities |= is_armed(signal) ? signal.ability : 0;
  for (const Signal& signal : signals::verbs_signals()) abilities |= is_armed(signal) ? signal.ability : 0;
  std::set<std::string> reasons;
  for (const auto& [signal, reason] : refusals_) reasons.insert(reason);
  if (!why_qps_are_unread_.empty()) reasons.insert(why_qps_are_unread_);
  if (!reasons.empty()) abilities |= ability::kSomeRefused;
  if (kprobes_ == Kprobes::all_but_qps) reasons.insert("qps.enabled is false");
  std::string why = fmt::format("{}", fmt::join(reasons, "; "));
  if (any) return coverage_event(monotonic_now(), Source::kprobe, true, abilities, why);
  if (refusals_.empty()) why = "ib_cm is not loaded";
  return coverage_event(monotonic_now(), Source::kprobe, false, refusals_.empty() ? 0 : ability::kForbidden,
                        kprobes_ == Kprobes::none ? "kernel.kprobes is false" : why);
}

}  // namespace cmwatch::kernel
