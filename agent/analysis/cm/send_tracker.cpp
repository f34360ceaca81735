#include "agent/analysis/cm/send_tracker.h"

#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxPorts = 1024;
constexpr std::size_t kMaxPosts = 4096;  // the kernel posts 128 unless it is told otherwise

bool expects_answer(Message message) {
  return message == Message::req || message == Message::rep || message == Message::dreq || message == Message::sidr_req;
}

// Each device numbers its transactions by itself.
std::uint64_t exchange_key(std::uint64_t transaction, std::uint32_t device) {
  return transaction ^ (std::uint64_t{device} * 0x9e3779b97f4a7c15);
}

}  // namespace

SendTracker::Port* SendTracker::port_at(const PortKey& key) {
  if (ports_.size() >= kMaxPorts && !ports_.contains(key)) {
    ledger_.anomaly(Anomaly::hint_evicted);
    ports_.erase(ports_.begin());  // indices only grow
  }
  Port& port = ports_[key];
  return port.removed ? nullptr : &port;
}

Subject SendTracker::subject_of(const PortKey& key) const {
  const DeviceRegistry& devices = ledger_.known_devices();
  const Name& device = devices.name_of(key.first);
  return {.device = device.empty() ? devices.sole_device() : device, .port = key.second};
}

void SendTracker::consume(const Event& event) {
  handle<topic::send>(
      event,
      [&](const MadPosted& post) {
        posted(event, post);
        if (post.completed) completed({post.transaction, post.device_index, post.port, WcStatus::success, post.retry});
      },
      [&](const MadCompleted& done) { completed(done); },
      [&](const DeviceRemoved&) {  // its sends are flushed now
        for (auto& [key, port] : ports_) {
          if (subject_of(key).device == device_name_of(event)) port = {.removed = true};
        }
      },
      [&](const DeviceAdded&) {  // one that was moved keeps its index
        std::erase_if(ports_, [&](const auto& item) {
          return item.second.removed && subject_of(item.first).device == device_name_of(event);
        });
      });
}

void SendTracker::posted(const Event& event, const MadPosted& post) {
  if (post.message && !post.retry && expects_answer(*post.message)) {
    const IdRef id = ids_.take_sender(event, post.device_index, post.port);
    exchanges_.put(exchange_key(post.transaction, post.device_index), {id});
  }
  Port* port = port_at({post.device_index, post.port});
  if (port == nullptr || port->posts.size() >= kMaxPosts) return;
  port->posts.push_back({post.transaction, event.time, post.message});
  if (!port->stalled) next_due_ = std::min(next_due_, event.time + kSendStall);
}

void SendTracker::completed(const MadCompleted& done) {
  const PortKey key{done.device_index, done.port};
  Port* port = port_at(key);
  if (port == nullptr) return;
  port->last_completion = ledger_.time();
  port->stuck_before_gap = 0;
  // Completions come in order, so the posts before this one have had theirs.
  std::optional<Message> message;
  const auto post = std::find_if(port->posts.begin(), port->posts.end(),
                                 [&](const Post& p) { return p.transaction == done.transaction; });
  if (post != port->posts.end()) {
    message = post->message;
    port->posts.erase(port->posts.begin(), std::next(post));
  } else if (port->stalled) {
    port->posts.clear();  // they are from before a gap
  }
  if (std::exchange(port->stalled, false)) next_due_ = std::min(next_due_, ledger_.time() + kSendStall);
  const Subject subject = subject_of(key);
  FactWriter& writer = ledger_.writer();
  if (!writer.is_quiet()) writer.close({FactKind::sends_stuck}, subject, "sends complete again");
  links_.send_completed(subject, done.status);
  if (done.status == WcStatus::success) {
    ids_.lifecycle().departures().completed(subject.device);
    if (!writer.is_quiet()) writer.note(FactKind::sends_work, subject);
    if (message && expects_answer(*message)) left(done, *message);
    return;
  }
  Exchange& exchange = exchanges_.at(exchange_key(done.transaction, done.device_index));
  exchange.last_left = 0;
  ledger_.tally(Metric::send_errors, subject, std::to_string(done.port), done.status);
  const KernelId* sender = ids_.registry().find(exchange.id);
  Subject whose = sender != nullptr ? sender->subject : subject;
  whose.port = done.port;
  ledger_.report(FactKind::send_failed, whose,
                 {.kind = FindingKind::send_error,
                  .cause = std::string(name(done.status)),
                  .reason = "its send completed with " + upper_case(name(done.status))});
}

void SendTracker::left(const MadCompleted& done, Message message) {
  Exchange& exchange = exchanges_.at(exchange_key(done.transaction, done.device_index));
  const Nanos before = std::exchange(exchange.last_left, ledger_.time());
  const bool repeats = done.retry && before != 0;
  if (ids_.any_seen()) return ids_.message_left(exchange.id, message, repeats ? std::optional(before) : std::nullopt);
  // Only these tracepoints were on, and they name no peer.
  if (!repeats || message != Message::req) return;
  Connection unnamed{.subject = subject_of({done.device_index, done.port})};
  ids_.lifecycle().retried(unnamed, before);
}

void SendTracker::advance(Nanos now) {
  now_ = now;
  if (now >= next_due_) check_stalls(now);
  Departures& departures = ids_.lifecycle().departures();
  if (!departures.waits_for_time()) return;
  const bool is_stalled = std::ranges::any_of(ports_, [](const auto& port) { return port.second.stalled; });
  departures.report_due(is_stalled ? now + kSendStall : now);
}

void SendTracker::check_stalls(Nanos now) {
  next_due_ = kLatestTime;
  // A trace of posts alone would look like one long stall.
  if (!ledger_.authority().now(Source::tracefs, ability::kSendCompletions)) return;
  for (auto& [key, port] : ports_) {
    if (port.posts.empty() || port.stalled) continue;
    const Nanos since = std::max(port.posts.front().time, port.last_completion);
    if (now < since + kSendStall) {
      next_due_ = std::min(next_due_, since + kSendStall);
      continue;
    }
    port.stalled = true;
    ledger_.writer().open(FactKind::sends_stuck, subject_of(key), since,
                          counted(port.posts.size(), "posted CM message") +
                              " had no completion, and the port completed nothing for " + format_duration(now - since));
  }
}

void SendTracker::distrust() {
  ids_.lifecycle().departures().forget();
  for (auto& [key, port] : ports_) {
    if (port.stalled) port.stuck_before_gap += port.posts.size();
    port.posts.clear();
  }
}

void SendTracker::clear() {
  finish();
  ports_.clear();
  exchanges_ = {};
}

void SendTracker::describe(Snapshot& snapshot) const {
  for (const auto& [key, port] : ports_) {
    if (!port.stalled) continue;
    const auto waiting = std::count_if(port.posts.begin(), port.posts.end(),
                                       [&](const Post& post) { return now_ - post.time >= kSendStall; });
    snapshot.metrics.add(Metric::sends_stuck,
                         {ledger_.labels().known_device(subject_of(key).device), std::to_string(key.second)},
                         static_cast<double>(port.stuck_before_gap) + static_cast<double>(waiting));
  }
}

}  // namespace cmwatch
