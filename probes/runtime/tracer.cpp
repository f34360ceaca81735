#include "probes/runtime/tracer.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/procfs.h"
#include "probes/common/signals.h"

namespace cmwatch::runtime {
namespace {

constexpr const char* kProviderModule = "libcmwatch-provider.so";
constexpr std::size_t kMaxHeldEvents = 4096;
constexpr Nanos kLongestRegistration = 30 * kSecond;
constexpr Nanos kLongestWaitAtExit = 3 * kSecond;

// Events held back because the session daemon had not answered when the wait for it ran out.
struct HeldEvents {
  std::mutex mutex;
  std::vector<std::pair<Label, Record>> events;
};

// Never destroyed: other threads may trace while the process exits.
struct State {
  const Provider* provider = nullptr;
  Self self;
  std::atomic<bool> holding{false};
  HeldEvents* held = new HeldEvents;
};

std::atomic<State*> loaded{nullptr};
int pinned_provider = -1;
thread_local int engine_depth = 0;

// Resolved at load time: the path may be relative, and the application may change directory.
const std::string* const kOwnDirectory = new std::string(directory_of_code(&loaded));

void warn(const std::string& problem) {
  std::fprintf(stderr, "cmwatch: not tracing this process: %s\n", problem.c_str());
}

// LTTng keeps about three descriptors for each possible CPU. They must not be the ones that the job needs.
bool descriptors_to_spare() {
  const rlim_t needed = 3 * static_cast<rlim_t>(possible_cpus()) + 16;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= 2 * needed) return true;
  warn("its descriptor limit is too low; raise `ulimit -n` to " + std::to_string(2 * needed));
  return false;
}

void release_held(State& state) {
  const std::lock_guard lock(state.held->mutex);
  for (const auto& [label, record] : state.held->events) state.provider->emit(state.self, label, record);
  state.held->events = {};
  state.holding = false;
}

// A daemon that registers hundreds of ranks is slow, not stopped: keep the first events until it gets to us.
void hold_events_if_registration_is_late(State& state, Nanos waited) {
  const char* timeout = std::getenv("LTTNG_UST_REGISTER_TIMEOUT");
  const Nanos limit = (timeout != nullptr ? std::atol(timeout) : 3000) * kMillisecond;
  if (limit <= 0 || waited < limit) return;
  state.holding = true;
  const bool started = start_background_thread("cmwatch-start", [&state] {
    const Nanos deadline = monotonic_now() + kLongestRegistration;
    bool enabled = false;
    while (!enabled && monotonic_now() < deadline) {
      enabled = state.provider->recording();
      usleep(20'000);  // also after they are enabled, in case a second session starts
    }
    // LTTng enables the tracepoints first, and drops their events until the daemon has answered once more.
    if (enabled) state.provider->await_command();
    release_held(state);
  });
  if (!started) state.holding = false;
}

// A daemon that is stopped leaves our registration unread in the socket. So does one that waits for a processor.
bool daemon_attends_to_us(const Provider& provider) {
  for (const std::string& entry : list_directory("/proc/self/fd")) {
    const int fd = std::atoi(entry.c_str());
    ucred daemon{};
    socklen_t size = sizeof daemon;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &daemon, &size) != 0 || !provider.owns_descriptor(fd)) continue;
    if (has_runnable_thread(static_cast<std::uint32_t>(daemon.pid))) return true;
    if (int unread = 0; ioctl(fd, SIOCOUTQ, &unread) == 0 && unread == 0) return true;
  }
  return false;
}

// The first process of each user has its buffers made for it, which takes a while. If it leaves meanwhile, its events
// are lost, and the half-made buffers keep the session from ever rotating.
void finish_registration() {
  const State& state = *loaded.load();
  if (!state.holding || !daemon_attends_to_us(*state.provider)) return;
  const Nanos deadline = monotonic_now() + kLongestWaitAtExit;
  while (state.holding && monotonic_now() < deadline) usleep(5'000);
}

void follow_forks() {
  pthread_atfork([] { loaded.load()->provider->before_fork(); }, [] { loaded.load()->provider->after_fork(false); },
                 [] {
                   State& state = *loaded.load();
                   state.self.pid = static_cast<std::uint32_t>(getpid());
                   state.holding = false;
                   state.held = new HeldEvents;  // the old mutex may belong to a thread that is gone
                   const Nanos began = monotonic_now();
                   state.provider->after_fork(true);
                   hold_events_if_registration_is_late(state, monotonic_now() - began);
                 });
}

State* load() noexcept {
  const int saved_errno = errno;
  int cancellation = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  auto* state = new State;
  state->self = {static_cast<std::uint32_t>(getpid()), read_line("/proc/self/comm"),
                 workload_of_cgroup(read_file("/proc/self/cgroup").value_or({}))};
  if (descriptors_to_spare()) {
    const Nanos began = monotonic_now();
    const std::string path =
        pinned_provider >= 0 ? "/proc/self/fd/" + std::to_string(pinned_provider) : find_module(kProviderModule);
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_NODELETE);
    if (module != nullptr) state->provider = static_cast<const Provider*>(dlsym(module, "cmwatch_provider_1"));
    if (state->provider == nullptr) {
      warn(dlerror());
    } else {
      loaded = state;
      follow_forks();
      std::atexit(finish_registration);
      hold_events_if_registration_is_late(*state, monotonic_now() - began);
    }
  }
  pthread_setcancelstate(cancellation, nullptr);
  errno = saved_errno;
  return state;
}

State& state() noexcept {
  static State* const instance = load();
  return *instance;
}

}  // namespace

bool recording() noexcept {
  const State& s = state();
  return s.provider != nullptr && (s.provider->recording() || s.holding.load(std::memory_order_relaxed));
}

void emit(const Label& label, const Record& record) noexcept {
  State& s = state();
  if (s.provider == nullptr) return;
  if (s.holding.load(std::memory_order_acquire)) {
    const std::lock_guard lock(s.held->mutex);
    if (s.holding) {
      if (s.held->events.size() < kMaxHeldEvents) s.held->events.emplace_back(label, record);
      return;
    }
  }
  s.provider->emit(s.self, label, record);
}

bool await_host_recording() noexcept {
  const Provider* provider = state().provider;
  if (provider == nullptr || !provider->records_host()) return false;
  provider->await_command();
  return true;
}

bool record_host_event(const v1::Record& record, const char* fields) noexcept {
  const Provider* provider = state().provider;
  if (provider == nullptr || !provider->records_host()) return false;
  provider->emit_host_event(record, fields);
  return true;
}

void pin_provider() { pinned_provider = open(find_module(kProviderModule).c_str(), O_RDONLY | O_CLOEXEC); }

bool guards_descriptor(int fd) noexcept {
  const State* s = loaded.load(std::memory_order_acquire);
  // A vfork child has its own descriptors and is about to exec.
  return s != nullptr && s->self.pid == static_cast<std::uint32_t>(getpid()) && s->provider->owns_descriptor(fd);
}

Label new_label(Origin origin) noexcept {
  // `cmwatch run` sets the upper half, to pick its command's events out of a shared session daemon.
  static std::atomic<std::uint64_t> last{[] {
    const char* tag = std::getenv("CMWATCH_RUN_TAG");
    return tag != nullptr ? std::uint64_t{std::strtoul(tag, nullptr, 10)} << 32 : 0;
  }()};
  return {.id = last.fetch_add(1, std::memory_order_relaxed) + 1, .origin = origin};
}

std::string find_module(const std::string& file) {
  for (const char* place : {"/cmwatch/", "/../preload/"}) {  // installed; the build tree
    if (std::string path = *kOwnDirectory + place + file; path_exists(path)) return path;
  }
  return *kOwnDirectory + "/" + file;
}

EngineScope::EngineScope() noexcept { ++engine_depth; }
EngineScope::~EngineScope() { --engine_depth; }
bool EngineScope::active() noexcept { return engine_depth > 0; }

}  // namespace cmwatch::runtime
