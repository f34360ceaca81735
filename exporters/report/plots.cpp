#include "exporters/report/plots.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "exporters/report/summary.h"
#include "probes/events/text.h"
#include "probes/events/time_text.h"

namespace cmwatch {
namespace {

constexpr double kWidth = 1000;
constexpr double kRight = kWidth - 20;
constexpr double kAxisHeight = 24;

// Maps values to positions in a straight line.
struct Scale {
  double low, high, from, to;

  double operator()(double value) const { return from + (value - low) / (high - low) * (to - from); }
};

// 1, 2 or 5 times a power of ten, so that about `ticks` steps cover the range.
double round_step(double range, double ticks) {
  const double wanted = std::max(range / ticks, 1.0);
  const double power = std::pow(10, std::floor(std::log10(wanted)));
  for (const double factor : {1.0, 2.0, 5.0}) {
    if (power * factor >= wanted) return power * factor;
  }
  return power * 10;
}

Nanos time_step(Nanos range) {
  constexpr Nanos kTicks = 6;
  if (range > 10 * kTicks * kSecond) {
    for (const Nanos seconds : {15, 30, 60, 120, 300, 600, 1800, 3600, 10'800, 21'600, 43'200}) {
      if (seconds * kSecond * kTicks >= range) return seconds * kSecond;
    }
    constexpr Nanos kDay = 86'400 * kSecond;
    return (range / kTicks / kDay + 1) * kDay;
  }
  return static_cast<Nanos>(round_step(static_cast<double>(range), kTicks));
}

class Svg {
 public:
  Svg(std::string_view id, std::string_view description, double height)
      : out_(fmt::format(R"(<svg id="{}" role="img" aria-label="{}" viewBox="0 0 {} {}">)", id, description, kWidth,
                         height)) {}

  void line(double x1, double y1, double x2, double y2, std::string_view style) {
    out_ += fmt::format(R"(<line class="{}" x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", style, x1, y1, x2, y2);
  }

  void text(double x, double y, std::string_view anchor, std::string_view words) {
    out_ +=
        fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, escape_markup(words));
  }

  // Never too thin to see.
  void bar(double x, double y, double width, double height, std::string_view style, std::string_view tip) {
    out_ +=
        fmt::format(R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"><title>{}</title></rect>)",
                    style, x, y, std::max(width, 2.0), std::max(height, 1.0), escape_markup(tip));
  }

  // `x` maps times since `begin`.
  void time_axis(const Scale& x, Nanos begin, double bottom) {
    const auto range = static_cast<Nanos>(x.high);
    const Nanos step = time_step(range);
    const int decimals = step >= kSecond ? 0 : step >= kMillisecond ? 3 : 6;
    for (Nanos offset = (step - begin % step) % step; offset <= range; offset += step) {
      std::string label = format_event_time(begin + offset, decimals);
      if (is_calendar_time(begin) && range < 86'400 * kSecond) label = std::string(after(label, " "));
      const double at = x(static_cast<double>(offset));
      line(at, 0, at, bottom + 4, "grid");
      text(at, bottom + 18, at > kRight - 40 ? "end" : "middle", label);
    }
  }

  std::string finish() { return std::move(out_) + "</svg>\n"; }

 private:
  std::string out_;
};

std::vector<const Span*> spans_to_draw(const Report& report) {
  constexpr std::size_t kStuckRows = 14;
  constexpr std::size_t kSlowRows = 6;
  std::vector<const Span*> spans;
  const auto add = [&](const std::vector<Span>& from, std::size_t limit) {
    for (const Span& span : from) {
      const bool same_clock = spans.empty() || is_calendar_time(span.end) == is_calendar_time(spans.front()->end);
      if (spans.size() < limit && same_clock && span.end > 0) spans.push_back(&span);
    }
  };
  add(report.stuck, kStuckRows);
  add(report.slowest, spans.size() + (spans.empty() ? 2 * kSlowRows : kSlowRows));
  std::stable_sort(spans.begin(), spans.end(), [](const Span* a, const Span* b) { return a->begin < b->begin; });
  return spans;
}

std::string span_label(const Report& report, const Span& span) {
  constexpr std::size_t kMaxLength = 48;
  const Subject& subject = span.subject;
  std::string label = report.hosts.size() > 1 ? span.host.substr(span.host.rfind('/') + 1) + ": " : "";
  label += subject.owner.text() == "unknown" ? "unknown owner" : subject.owner.text();
  if (!subject.destination.empty()) label += " to " + subject.destination.text();
  return label.size() > kMaxLength ? printable(label, kMaxLength - 3) + "..." : label;
}

}  // namespace

std::string escape_markup(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (c == '<' || c == '>' || c == '&' || c == '"' || c == '\'') {
      out += fmt::format("&#{};", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  return out;
}

std::string plot_faults(const Report& report) {
  constexpr std::size_t kMaxRows = 12;
  constexpr double kRowHeight = 20;
  constexpr double kLeft = 340;
  std::vector<const Fault*> faults;
  for (const Fault& fault : report.faults) {
    const bool same_clock = faults.empty() || is_calendar_time(fault.begin) == is_calendar_time(faults.front()->begin);
    if (faults.size() < kMaxRows && fault.begin > 0 && same_clock) faults.push_back(&fault);
  }
  if (faults.empty()) return {};
  std::stable_sort(faults.begin(), faults.end(), [](const Fault* a, const Fault* b) { return a->begin < b->begin; });
  const Nanos begin = faults.front()->begin;
  Nanos end = begin + kMillisecond;
  for (const HostReport& host : report.hosts) {
    if (is_calendar_time(host.end) == is_calendar_time(begin)) end = std::max(end, host.end);
  }
  const Scale x{0, static_cast<double>(end - begin), kLeft, kRight};
  const double bottom = static_cast<double>(faults.size()) * kRowHeight + 4;
  Svg svg("faults", "Faults over time", bottom + kAxisHeight);
  svg.time_axis(x, begin, bottom);
  double y = 4;
  for (const Fault* fault : faults) {
    const Nanos until = std::clamp(fault->end.value_or(end), fault->begin, std::max(end, fault->begin));
    const std::string where = fault->peer.empty() ? fault->device : fault->peer;
    svg.text(kLeft - 8, y + 11, "end",
             printable(fmt::format("{} {}, {}", name(fault->cause), where, format_duration(until - fault->begin)), 52));
    const double from = x(static_cast<double>(fault->begin - begin));
    svg.bar(from, y, x(static_cast<double>(until - begin)) - from, kRowHeight - 6,
            fault->is_local() ? "timeouts" : "failed", fault->summary());
    y += kRowHeight;
  }
  return svg.finish();
}

std::string plot_activity(const Activity& activity) {
  if (activity.bins.empty()) return {};
  constexpr double kBottom = 150;
  double most = 1;
  for (const auto& bin : activity.bins) most = std::max(most, static_cast<double>(bin.attempts + bin.timeouts));
  const double step = round_step(most, 4);
  const int steps = static_cast<int>(std::ceil(most / step));
  const auto width = static_cast<double>(activity.bin_width);
  // A few bins would otherwise each fill the plot.
  const Scale x{0, width * std::max(static_cast<double>(activity.bins.size()), 20.0), 60, kRight};
  const Scale y{0, steps * step, kBottom, 10};

  Svg svg("activity", "Attempts, failures and destroy timeouts over time", kBottom + kAxisHeight);
  svg.time_axis(x, activity.begin, kBottom);
  for (int i = 0; i <= steps; ++i) {
    svg.line(x.from - 4, y(i * step), x.to, y(i * step), "grid");
    svg.text(x.from - 8, y(i * step) + 4, "end", fmt::format("{:.0f}", i * step));
  }
  for (std::size_t i = 0; i < activity.bins.size(); ++i) {
    const ActivityBin& bin = activity.bins[i];
    const Nanos offset = static_cast<Nanos>(i) * activity.bin_width;
    double top = 0;
    const auto stack = [&](std::uint64_t count, std::string_view style) {
      if (count == 0) return;
      const double base = std::exchange(top, top + static_cast<double>(count));
      svg.bar(x(static_cast<double>(offset)), y(top), x(width) - x(0) - 1, y(base) - y(top), style,
              fmt::format("{}: {} {}", format_event_time(activity.begin + offset), count, style));
    };
    stack(bin.attempts - bin.failures, "established");
    stack(bin.failures, "failed");
    stack(bin.timeouts, "timeouts");
  }
  return svg.finish();
}

std::string plot_latency(const std::vector<Latency>& phases) {
  if (phases.empty()) return {};
  constexpr double kRow = 30;
  const auto decades = [](Nanos duration) { return std::log10(std::max(static_cast<double>(duration), 1e3)); };
  int low = 18;
  int high = 0;
  for (const auto& phase : phases) {
    low = std::min(low, static_cast<int>(decades(phase.min)));
    high = std::max(high, static_cast<int>(decades(phase.max)) + 1);
  }
  const Scale x{static_cast<double>(low), static_cast<double>(high), 100, kRight - 10};
  const double bottom = kRow * static_cast<double>(phases.size());

  Svg svg("latency", "Latency by phase", bottom + kAxisHeight);
  for (int decade = low; decade <= std::min(high, 18); ++decade) {
    svg.line(x(decade), 0, x(decade), bottom + 4, "grid");
    svg.text(x(decade), bottom + 18, "middle", format_duration(std::llround(std::pow(10, decade))));
  }
  double middle = kRow / 2;
  for (const auto& phase : phases) {
    const auto at = [&](Nanos duration) { return x(decades(duration)); };
    svg.text(x.from - 12, middle + 4, "end", name(phase.phase));
    svg.line(at(phase.min), middle, at(phase.max), middle, "range");
    svg.bar(at(phase.p90), middle - 8, at(phase.p99) - at(phase.p90), 16, "tail", "p99 " + format_duration(phase.p99));
    svg.bar(at(phase.p50), middle - 8, at(phase.p90) - at(phase.p50), 16, "established",
            "p50 " + format_duration(phase.p50) + ", p90 " + format_duration(phase.p90));
    middle += kRow;
  }
  return svg.finish();
}

std::string plot_spans(const Report& report) {
  const auto spans = spans_to_draw(report);
  if (spans.empty()) return {};
  constexpr double kRow = 17;
  const Nanos begin = std::max<Nanos>(spans.front()->begin, 0);
  Nanos end = begin + kMillisecond;
  for (const Span* span : spans) end = std::max(end, span->end);
  const Scale x{0, static_cast<double>(end - begin), 320, kRight - 50};
  const auto at = [&](Nanos time) { return x(static_cast<double>(std::max(time, begin) - begin)); };
  const double bottom = kRow * static_cast<double>(spans.size()) + 4;

  Svg svg("spans", "The slowest attempts and the stuck destroys", bottom + kAxisHeight);
  svg.time_axis(x, begin, bottom);
  double top = 2;
  for (const Span* span : spans) {
    const std::string duration = format_duration(span->duration());
    const auto* style = span->state == "stuck" ? "timeouts" : span->state == "established" ? "established" : "failed";
    svg.text(x.from - 10, top + 11, "end", span_label(report, *span));
    svg.bar(at(span->begin), top + 1, at(span->end) - at(span->begin), kRow - 5, style,
            fmt::format("{}: {}, {}", describe_connection(span->subject), span->state, duration));
    svg.text(at(span->end) + 6, top + 11, "start", duration);
    top += kRow;
  }
  return svg.finish();
}

}  // namespace cmwatch
