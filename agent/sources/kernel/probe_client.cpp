#include "agent/sources/kernel/probe_client.h"

#include <algorithm>
#include <array>

#include "probes/common/clock.h"
#include "probes/common/unix_socket.h"

namespace cmwatch {
namespace {

constexpr Nanos kReconnectPeriod = 250 * kMillisecond;
constexpr Nanos kLongestSilence = 10 * kSecond;
constexpr std::size_t kBlockSize = std::size_t{64} * 1024;
constexpr int kBlocksPerPoll = 512;  // more than a whole backlog, yet a flood cannot hold the caller for ever

}  // namespace

ProbeClient::ProbeClient(std::string socket, ProbeCursor resume, uid_t owner)
    : socket_(std::move(socket)), cursor_(resume), owner_(owner) {}

void ProbeClient::poll(const EventSink& sink) {
  for (const auto& [source, coverage] : probe_coverage_) keep_texts(coverage);
  if (!connection_) connect(sink);
  if (connection_) drain(sink);
  if (connection_ && monotonic_now() - last_read_ > kLongestSilence) report_down(sink, "the kernel probe is silent");
}

void ProbeClient::connect(const EventSink& sink) {
  const Nanos now = monotonic_now();
  if (last_attempt_ && now - *last_attempt_ < kReconnectPeriod) return;
  last_attempt_ = now;
  auto connection = connect_unix(socket_);
  if (!connection) return report_down(sink, "no kernel probe: " + connection.error().message);
  if (peer_uid(connection->get()) != owner_) {
    return report_down(sink, socket_ + " is not served by uid " + std::to_string(owner_));
  }
  connection_ = std::move(*connection);
  decoder_ = {};
  last_read_ = now;
}

void ProbeClient::drain(const EventSink& sink) {
  std::array<char, kBlockSize> block;
  for (int i = 0; i < kBlocksPerPoll; ++i) {
    const ssize_t size = ::read(connection_.get(), block.data(), block.size());
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (size <= 0) return disconnect(sink, "the kernel probe stopped");
    decoder_.feed({block.data(), static_cast<std::size_t>(size)});
    while (auto* frame = decoder_.next()) {
      accept_instance(decoder_.instance().value_or(0), sink);
      accept_frame(*frame, sink);
    }
    if (!decoder_.error().empty()) return disconnect(sink, socket_ + ": " + decoder_.error());
    last_read_ = monotonic_now();
  }
}

void ProbeClient::disconnect(const EventSink& sink, const std::string& why) {
  connection_.reset();
  report_down(sink, why);
}

void ProbeClient::accept_instance(std::uint64_t instance, const EventSink& sink) {
  if (instance == cursor_.instance) return;
  first_ever_ = cursor_.instance == 0;
  if (!first_ever_) {
    sink(loss_event(latest_event_ != 0 ? latest_event_ : monotonic_now(), Source::tracefs, 0,
                    "the kernel probe restarted"));
  }
  cursor_ = {instance, 0};
  delivered_ = 0;
  probe_coverage_.clear();
}

void ProbeClient::accept_frame(wire::Frame& frame, const EventSink& sink) {
  Event& event = frame.event;
  const bool seen = frame.sequence <= delivered_;
  const auto* state = event.as<Coverage>();
  if (state != nullptr && seen) {
    // History: only the state that it adds up to matters.
    probe_coverage_[state->source] = event;
    coverage_differs_ = true;
    return;
  }
  if (seen && (frame.sequence != 0 || !event.is<Tick>())) return;

  if (std::exchange(coverage_differs_, false)) {
    for (const auto& [source, coverage] : probe_coverage_) report(coverage, sink);
  }
  latest_event_ = std::max(latest_event_, event.time);
  if (frame.sequence != 0) {
    if (frame.sequence - 1 > cursor_.sequence && !first_ever_) {
      sink(loss_event(event.time, Source::tracefs, static_cast<std::int64_t>(frame.sequence - 1 - cursor_.sequence),
                      "the kernel probe's backlog overflowed"));
    }
    first_ever_ = false;
    event.replayed = frame.sequence <= cursor_.sequence;
    delivered_ = frame.sequence;
    cursor_.sequence = std::max(cursor_.sequence, frame.sequence);
  }
  if (state == nullptr) return sink(event);
  probe_coverage_[state->source] = event;
  report(event, sink);
}

void ProbeClient::report_down(const EventSink& sink, const std::string& why) {
  const Nanos since = latest_event_ != 0 ? latest_event_ : monotonic_now();
  for (const Source source : {Source::tracefs, Source::kprobe, Source::kmsg}) {
    report(coverage_event(since, source, false, 0, why), sink);
  }
  coverage_differs_ = true;
}

// Passes on changes only, and never lets a source's history run backwards.
void ProbeClient::report(Event coverage, const EventSink& sink) {
  Event& last = reported_[coverage.as<Coverage>()->source];
  if (last.payload == coverage.payload) return;
  coverage.time = std::max(coverage.time, last.time);
  last = coverage;
  sink(last);
}

}  // namespace cmwatch
