// Runs any number of probes at once on one engine. All calls come from the thread that polls it.
#pragma once

#include <functional>
#include <unordered_map>

#include "agent/prober/probe.h"

namespace cmwatch::prober {

class ProbeRunner {
 public:
  // Called from handle() and give_up_on_overdue(); it must not call the runner.
  using Done = std::function<void(const ProbeResult&)>;
  // While probes run, call give_up_on_overdue() this often.
  static constexpr Nanos kCheckPeriod = 50 * kMillisecond;

  explicit ProbeRunner(engine::Engine& engine) : engine_(engine) {}

  // Throws as Engine::connect does.
  void start(const Probe& probe, Done done);
  // Ignores the events of other connections.
  void handle(const engine::Event& event);
  void give_up_on_overdue();
  bool idle() const { return running_.empty(); }

 private:
  enum class Stage : std::uint8_t {
    connecting,  // the engine keeps the deadline
    waiting,     // for an echo
    giving_up,   // it did not come; does the peer answer a disconnect?
    saying_goodbye,
  };

  struct Running {
    Probe probe;
    Done done;
    Nanos began = 0;
    engine::Connection connection{};
    ProbeResult result{};
    Stage stage = Stage::connecting;
    Nanos due = 0;  // the end of this stage
    Nanos established = 0;
    std::string message{};  // the last that was sent
    Nanos sent = 0;
    Nanos waited = 0;
    std::size_t large_bytes = 0;  // sent so far

    void on_established(Nanos now);
    void on_message(const std::string& data, Nanos now);
    void next_round(Nanos now);
    // Whether the last message was one of the large ones.
    bool is_large() const { return large_bytes > 0 && !result.times.back(); }
    void on_failed(const engine::Event& event);
    void on_disconnected(const engine::Event& event, Nanos now);
    // False when it is over.
    bool on_due(Nanos now);
    void send(std::string next, Nanos now);
    void say_goodbye(Nanos now);
    Nanos deadline() const;
    void finish();
  };

  engine::Engine& engine_;
  std::unordered_map<std::uint64_t, Running> running_;
  Nanos next_check_ = 0;
};

}  // namespace cmwatch::prober
