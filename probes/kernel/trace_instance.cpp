#include "probes/kernel/trace_instance.h"

#include <fcntl.h>

// libtracefs 1.6's header is not valid C++: an inline function that we never use passes 0 for an enum.
struct tracefs_hist;
int tracefs_hist_command(tracefs_instance*, tracefs_hist*, int);
extern "C" {
#include <tracefs.h>
}

#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch::kernel {
namespace {

std::string event_file(const Signal& signal, const char* file) {
  return std::string("events/") + signal.system + "/" + signal.name + "/" + file;
}

// Always appends: truncating this file would delete every tracer's kprobes.
bool kprobe_command(const std::string& command) {
  return tracefs_instance_file_append(nullptr, "kprobe_events", (command + "\n").c_str()) > 0;
}

std::string_view next_word(std::string_view& line) {
  line = trim(line);
  return take_until(line, ' ');
}

}  // namespace

TraceInstance::TraceInstance(tracefs_instance* instance)
    : instance_(instance),
      top_(std::string(tracefs_instance_get_trace_dir(instance)) + "/"),
      directory_(top_ + "instances/" + kTraceName + "/") {}

TraceInstance::~TraceInstance() {
  tracefs_instance_free(instance_);
  static_cast<void>(remove());
}

Result<> TraceInstance::remove() {
  const char* top = tracefs_tracing_dir();
  if (top == nullptr) return Error{"tracefs is not mounted, and cannot be"};
  const std::string directory = std::string(top) + "/instances/" + kTraceName;
  if (::rmdir(directory.c_str()) != 0 && errno != ENOENT) {
    return errno == EBUSY ? Error{"another process is reading " + directory, EBUSY}
                          : errno_error("cannot remove " + directory);
  }
  const std::string defined = read_file(std::string(top) + "/kprobe_events").value_or({});
  Result<> result;
  for (std::string_view lines = defined; !lines.empty();) {
    const std::string probe(after(until_any(take_until(lines, '\n'), " "), ":"));
    if (probe.starts_with(std::string(kTraceName) + "/") && !kprobe_command("-:" + probe)) {
      result = errno_error("cannot remove the kprobe " + probe);
    }
  }
  return result;
}

Result<std::unique_ptr<TraceInstance>> TraceInstance::create(std::size_t buffer_kib) {
  const auto cleared = remove();
  // A stale kprobe that another tracer has enabled costs that signal alone.
  if (!cleared && (tracefs_tracing_dir() == nullptr || tracefs_instance_exists(kTraceName))) return cleared.error();
  tracefs_instance* created = tracefs_instance_create(kTraceName);
  if (created == nullptr) return errno_error("cannot create a tracefs instance");
  std::unique_ptr<TraceInstance> instance(new TraceInstance(created));
  if (!instance->write("trace_clock", "mono")) return errno_error("cannot select the mono trace clock");
  if (!instance->write("buffer_size_kb", std::to_string(buffer_kib))) {
    return errno_error("cannot allocate " + std::to_string(buffer_kib) + " KiB of trace buffer for each CPU");
  }
  // Wake at the first record. Older kernels lack the file and always do.
  instance->write("buffer_percent", "0");
  // An instance inherits these from the top level, where another tracer may have set them.
  instance->write("options/overwrite", "1");
  instance->write("options/record-cmd", "1");
  instance->write("options/stacktrace", "0");
  instance->write("options/userstacktrace", "0");
  instance->resume();
  return instance;
}

bool TraceInstance::write(const std::string& file, const std::string& value) {
  return tracefs_instance_file_write(instance_, file.c_str(), value.c_str()) > 0;
}

std::optional<bool> TraceInstance::is_enabled(const Signal& signal) const {
  const std::string state = read_line(directory_ + event_file(signal, "enable"));
  return state.empty() ? std::nullopt : std::optional(state.starts_with('1'));
}

std::optional<RecordFormat> TraceInstance::enable(const Signal& signal) {
  auto format = RecordFormat::parse(read_file(directory_ + event_file(signal, "format")).value_or({}));
  if (!format || format->has(signal.unsafe_field)) return std::nullopt;
  if (*signal.filter != '\0') write(event_file(signal, "filter"), signal.filter);  // its reader does not rely on it
  return write(event_file(signal, "enable"), "1") ? format : std::nullopt;
}

void TraceInstance::disable(const Signal& signal) { write(event_file(signal, "enable"), "0"); }

Result<> TraceInstance::define_kprobe(const Signal& signal, std::span<const std::string> alternatives) {
  if (!path_exists(top_ + "kprobe_events")) return Error{"this kernel has no kprobe events"};
  const std::string head =
      std::string(signal.probe_type) + ":" + signal.system + "/" + signal.name + " " + signal.function + " ";
  for (const std::string& arguments : alternatives) {
    if (kprobe_command(head + arguments)) return {};
  }
  return errno_error(std::string("cannot put a kprobe on ") + signal.function);
}

void TraceInstance::remove_kprobe(const Signal& signal) {
  if (!is_enabled(signal).has_value()) return;
  disable(signal);
  kprobe_command(std::string("-:") + signal.system + "/" + signal.name);
}

std::map<std::string, TraceInstance::Hits> TraceInstance::kprobe_hits() const {
  std::map<std::string, Hits> hits;
  const std::string profile = read_file(top_ + "kprobe_profile").value_or({});
  for (std::string_view lines = profile; !lines.empty();) {
    auto line = take_until(lines, '\n');
    const std::string probe(next_word(line));
    const auto count = [&] { return leading_number<std::int64_t>(next_word(line)).value_or(0); };
    if (probe.starts_with(kTraceName)) hits[probe] = {count(), count()};
  }
  return hits;
}

bool TraceInstance::resume() { return read_line(directory_ + "tracing_on") == "0" && write("tracing_on", "1"); }

UniqueFd TraceInstance::open_buffer(int cpu) const {
  const std::string path = directory_ + "per_cpu/cpu" + std::to_string(cpu) + "/trace_pipe_raw";
  return UniqueFd(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

std::optional<std::int64_t> TraceInstance::overwritten_records(int cpu) const {
  const std::string stats = read_file(directory_ + "per_cpu/cpu" + std::to_string(cpu) + "/stats").value_or({});
  return leading_number<std::int64_t>(after(stats, "\noverrun: "));
}

std::string TraceInstance::saved_thread_names() const { return read_file(top_ + "saved_cmdlines").value_or({}); }

}  // namespace cmwatch::kernel
