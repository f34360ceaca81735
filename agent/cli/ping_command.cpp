// cmwatch ping: each connection is made, carries one message each way, and is disconnected.
#include <unordered_map>

#include "agent/cli/commands.h"
#include "agent/cli/engine_loop.h"
#include "agent/cli/ping_report.h"
#include "probes/common/clock.h"

namespace cmwatch {
namespace {

// Sixteen bytes, which is what rdma_server receives.
constexpr std::string_view kMessage = "cmwatch ping 1.\n";
// For the reply, and then for the disconnect, when no --timeout is given. Not every server echoes.
constexpr Nanos kPatience = 10 * kSecond;
constexpr Nanos kOverdueCheckPeriod = 50 * kMillisecond;

class Pinger {
 public:
  explicit Pinger(const PingArguments& arguments) : arguments_(arguments), report_(arguments.count) {
    budget_.cm_retries = arguments.cm_retries;
    if (arguments.timeout) budget_.timeout = engine::Duration(*arguments.timeout);
  }

  bool run() {
    while (started_ < arguments_.count || !pings_.empty()) {
      while (started_ < arguments_.count && std::ssize(pings_) < arguments_.parallel) start();
      const auto events = loop_.next(kOverdueCheckPeriod / kMillisecond);
      if (!events) break;
      for (const engine::Event& event : *events) handle(event);
      give_up_on_overdue();
    }
    report_.print_summary();
    return report_.all_succeeded();
  }

 private:
  struct Ping {
    engine::Connection connection;
    Nanos began = 0;
    PingResult result{};
    Nanos sent = 0;
    Nanos patient_until = 0;  // until it is established, the engine keeps the deadline
    bool disconnecting = false;
  };

  void start() {
    const Nanos began = monotonic_now();
    const engine::Settings small{.inline_send = 1024, .inline_receive = 1024, .queue_depth = 2};
    auto connection =
        loop_.engine().connect(arguments_.host, static_cast<std::uint16_t>(arguments_.port), small, budget_);
    const std::uint64_t id = connection.id();
    pings_.emplace(id, Ping{std::move(connection), began});
    ++started_;
  }

  void handle(const engine::Event& event) {
    const auto found = pings_.find(event.id);
    if (found == pings_.end()) return;
    Ping& ping = found->second;
    const Nanos now = monotonic_now();
    if (event.type == engine::EventType::established) {
      ping.result.established = true;
      ping.sent = now;
      ping.patient_until = arguments_.timeout ? ping.began + *arguments_.timeout : now + kPatience;
      ping.connection.send(kMessage);
    } else if (event.type == engine::EventType::message && !ping.disconnecting) {
      ping.result.reply_time = now - ping.sent;
      disconnect(ping, now);
    } else if (event.type == engine::EventType::failed || event.type == engine::EventType::disconnected) {
      ping.result.failure = event.reason;
      ping.result.next_check = event.next_check;
      record(ping);
      pings_.erase(found);
    }
  }

  void disconnect(Ping& ping, Nanos now) const {
    ping.disconnecting = true;
    ping.patient_until = now + arguments_.timeout.value_or(kPatience);
    ping.connection.disconnect();
  }

  void give_up_on_overdue() {
    const Nanos now = monotonic_now();
    if (now < next_overdue_check_) return;
    next_overdue_check_ = now + kOverdueCheckPeriod;
    for (auto entry = pings_.begin(); entry != pings_.end();) {
      Ping& ping = entry->second;
      const bool overdue = ping.result.established && now >= ping.patient_until;
      if (overdue && ping.disconnecting) {
        record(ping);
        entry = pings_.erase(entry);
        continue;
      }
      if (overdue) disconnect(ping, now);
      ++entry;
    }
  }

  void record(Ping& ping) {
    ping.result.info = ping.connection.info();
    report_.add(ping.result);
  }

  PingArguments arguments_;
  engine::Budget budget_;
  EngineLoop loop_;
  PingReport report_;
  std::unordered_map<std::uint64_t, Ping> pings_;
  int started_ = 0;
  Nanos next_overdue_check_ = 0;
};

}  // namespace

int run_ping(const PingArguments& arguments) {
  try {
    return Pinger(arguments).run() ? kExitDone : kExitFailed;
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
}

}  // namespace cmwatch
