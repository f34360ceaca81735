// What sink.cmwatch.report does with babeltrace2's messages.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>

#include "agent/report/report_builder.h"
#include "agent/sources/lttng/ctf_decoder.h"

namespace cmwatch {

class ReportSink {
 public:
  using Renderer = std::string (*)(const Report&);

  ReportSink(Renderer render, bool timeline) : render_(render), builder_({.timeline = timeline}) {}

  void consume(const bt_message* message);
  // The rendered report.
  std::string finish();

 private:
  using Hosts = std::map<std::string, std::set<Source>>;  // the sources whose coverage is known

  struct Held {
    Hosts::value_type* host;
    Event event;
  };

  void note_discards(const bt_message* message);
  void release(Nanos now);
  void deliver(Hosts::value_type& host, const Event& event);

  Renderer render_;
  ReportBuilder builder_;
  CtfDecoder decoder_{TraceClock::wall};
  Hosts hosts_;
  std::set<std::string> hosts_with_agent_;
  Nanos now_ = 0;
  std::deque<Held> held_;
  std::map<std::string, std::uint64_t> discarded_;  // by host
};

}  // namespace cmwatch
