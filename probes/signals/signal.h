// One row for each tracepoint and kprobe: how it is armed, and the event that a hit becomes, live or in saved text.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "probes/events/event.h"
#include "probes/events/qp_setup.h"
#include "probes/signals/fields.h"

namespace cmwatch::signals {

// Our tracefs instance, and the group of our kprobes.
inline constexpr const char* kTraceName = "cmwatch";

// The kernel's addresses stand apart from the event, because they must not leave the probe.
struct Hit {
  Event event{};
  std::uint64_t device_address = 0;  // a struct ib_device
  std::uint64_t caller_address = 0;  // code in the calling module
  std::string bus_address{};         // of an mlx5 function, as sysfs names it
  QpSetup setup{};                   // of a move to RTR or RTS; the probe adds what sysfs says of the GID
  // Without BTF, only a move with a path shows whether the kernel's port numbers have 8 bits or 32, which moves the
  // retries of a later move.
  std::optional<bool> has_8_bit_ports{};
  std::optional<QpSetup> setup_with_8_bit_ports{};
  std::uint8_t port = 0;   // that the GID is of
  bool misread = false;    // a kernel structure is not laid out as we expect
  bool anonymous = false;  // its thread is not its owner, or nobody needs to know
  bool wanted = true;      // false if it says nothing that we know of
};

struct Signal {
  const char* module = "";
  const char* system = kTraceName;
  const char* name = "";
  void (*read)(const Fields&, Hit&) = nullptr;
  bool essential = false;     // connections cannot be counted without it
  bool optional = false;      // some kernels lack it, and nothing is lost there
  bool names_thread = false;  // its thread's process is looked up
  std::int64_t ability = 0;
  const char* filter = "";        // applied in the kernel, where it will take it
  const char* unsafe_field = "";  // it is not armed where its records have this field

  // Kprobes only. Their names carry our prefix, because kprobe_profile lists them without their group.
  const char* probe_type = "p";
  const char* function = "";
  std::vector<std::string> arguments{""};  // alternatives, best first; "{STRUCT.MEMBER}" is an offset from BTF
  // An argument is read through a pointer that may be null. Only for a function that no interrupt calls.
  bool reads_null = false;

  bool is_kprobe() const { return *function != '\0'; }
  bool is_return_probe() const { return *probe_type == 'r'; }
};

std::span<const Signal> tracepoints();
std::span<const Signal> kprobes();
// Of use only all together, and only live: their hits need the probe's filter and netlink's names.
std::span<const Signal> qp_kprobes();
// QPs that programs drive with mlx5's own commands. Of use only with the kprobes above.
std::span<const Signal> devx_signals();
// Control calls that fail. Only live.
std::span<const Signal> verbs_signals();
// How any process ends. Only live.
std::span<const Signal> process_signals();

// The hits of these two stay inside the probe. The first fires when any module comes or goes; the second gives the
// address of the device whose GID table is being read.
std::span<const Signal> module_changes();
const Signal& device_lookup();
// Fires, and records nothing, when `kSelfTestFile` is read. A kprobe can be armed and never fire.
const Signal& kprobe_self_test();
inline constexpr const char* kSelfTestFile = "/proc/version";

}  // namespace cmwatch::signals
