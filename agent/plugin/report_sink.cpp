#include "agent/plugin/report_sink.h"

#include <babeltrace2/babeltrace.h>

#include <algorithm>

#include "agent/sources/saved/replay_order.h"
#include "probes/events/text.h"

namespace cmwatch {

void ReportSink::consume(const bt_message* message) {
  Event event;
  if (!decoder_.decode(message, event)) return note_discards(message);
  now_ = decoder_.recorded_at();
  auto& host = *hosts_.try_emplace(decoder_.hostname()).first;
  if (decoder_.was_host_event()) hosts_with_agent_.insert(host.first);
  release(now_);
  if (lags(event)) {
    held_.push_back({&host, event});
  } else {
    deliver(host, event);
  }
}

void ReportSink::note_discards(const bt_message* message) {
  std::uint64_t count = 0;
  if (bt_message_get_type(message) != BT_MESSAGE_TYPE_DISCARDED_EVENTS ||
      bt_message_discarded_events_get_count(message, &count) != BT_PROPERTY_AVAILABILITY_AVAILABLE) {
    return;
  }
  const bt_trace* trace = bt_stream_borrow_trace_const(bt_message_discarded_events_borrow_stream_const(message));
  const bt_value* host = bt_trace_borrow_environment_entry_value_by_name_const(trace, "hostname");
  discarded_[host != nullptr && bt_value_is_string(host) != 0 ? printable(bt_value_string_get(host)) : ""] += count;
}

void ReportSink::release(Nanos now) {
  constexpr std::size_t kMaxHeld = 100'000;
  while (!held_.empty() && (held_.front().event.time < now - kApplicationLag || held_.size() >= kMaxHeld)) {
    deliver(*held_.front().host, held_.front().event);
    held_.pop_front();
  }
}

// A plain session has no coverage events, and the trimmer may have cut an agent's. An event shows that its source was
// up.
void ReportSink::deliver(Hosts::value_type& host, const Event& event) {
  if (const auto* coverage = event.as<Coverage>()) host.second.insert(coverage->source);
  const auto imply = [&](Source source, std::int64_t abilities) {
    if (host.second.insert(source).second) builder_.consume(host.first, coverage_event(0, source, true, abilities));
  };
  if (event.from_application()) imply(Source::lttng, 0);
  if (event.origin == Origin::tracefs) imply(Source::tracefs, 0);
  if (event.is<CmDestroyTimedOut>()) imply(Source::kprobe, ability::kTimeouts);
  if (event.is<LoggedTimeout>()) imply(Source::kmsg, ability::kTimeouts);
  builder_.consume(host.first, event);
}

std::string ReportSink::finish() {
  release(kLatestTime + 2 * kApplicationLag);
  for (const auto& [name, count] : discarded_) {
    if (hosts_with_agent_.contains(name)) continue;  // it recorded its losses too
    const auto events = static_cast<std::int64_t>(std::min<std::uint64_t>(count, kLatestTime));
    builder_.consume(name, loss_event(now_, Source::lttng, events, "the session's buffers were full"));
  }
  Report report = builder_.finish();
  report.inputs.push_back({"babeltrace2", "ctf"});
  if (decoder_.too_new() > 0) {
    report.warnings.push_back("skipped " + counted(decoder_.too_new(), "event") + " that a later cmwatch wrote");
  }
  return render_(report);
}

}  // namespace cmwatch
