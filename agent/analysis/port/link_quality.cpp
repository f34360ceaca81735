#include "agent/analysis/port/link_quality.h"

#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr double kLossyShare = 0.001;
constexpr std::int64_t kFewestLosses = 3;
// The losses of a wire-up, or of one burst into a full buffer, are over sooner.
constexpr Nanos kLastingLoss = 10 * kSecond;
constexpr Nanos kLossPause = 7 * kSecond;
constexpr double kTimedOutShare = 0.2;
constexpr double kPausedShare = 0.5;
constexpr double kErrorsInAnHour = 120;
constexpr Nanos kErrorsQuiet = 300 * kSecond;

std::string percent(double share) {
  const auto hundredths = static_cast<std::int64_t>(std::min(share, 1.0) * 10'000);
  return std::to_string(hundredths / 100) + "." + std::to_string(hundredths / 10 % 10) + "%";
}

std::string gigabits(std::int64_t rate) {
  return std::to_string(rate / 1000) + (rate % 1000 != 0 ? "." + std::to_string(rate / 100 % 10) : "") + " Gb/s";
}

}  // namespace

void LinkQuality::sample(FactWriter& writer, const Subject& port, const LinkSampled& sampled, Nanos now,
                         std::int64_t best_rate) {
  using enum LinkMeasure;
  const LinkMeasure measure = sampled.measure;
  const double share =
      static_cast<double>(sampled.amount) / static_cast<double>(std::max<std::int64_t>(sampled.whole, 1));
  const bool is_loss = measure == retransmissions || measure == gaps || measure == ack_timeouts;
  Streak& streak = streaks_[number(measure)];
  const bool is_saturated = measure == physical_errors && sampled.amount == LinkSampled::kSaturated;
  if (is_saturated && streak.samples == 0) return;
  const bool is_bad = measure == pause          ? share >= kPausedShare
                      : measure == ack_timeouts ? share >= kTimedOutShare
                      : is_loss                 ? sampled.amount >= kFewestLosses && share >= kLossyShare
                      : measure == rate         ? sampled.amount < best_rate
                      : measure == pcie         ? sampled.amount < sampled.whole
                                                : is_saturated || share * 3600 * kSecond > kErrorsInAnHour;
  if (!is_bad) {
    if (!is_loss) streak.samples = 0;
    const bool times_out = now - streaks_[number(ack_timeouts)].last <= kLossPause;
    if (measure == retransmissions && share < kLossyShare && !times_out && !writer.is_quiet())
      writer.note(FactKind::nothing_lost, port);
    if (measure == pause) writer.close({FactKind::paused}, port, "the pauses have ended");
    if (measure == rate) writer.close({FactKind::link_slow}, port, "the link runs at its full rate");
    if (measure == pcie) writer.close({FactKind::pcie_slow}, port, "its PCIe links run at their full rate");
    if (measure == physical_errors && now - streak.last >= kErrorsQuiet)
      writer.close({FactKind::link_errors}, port, "the errors have stopped");
    return;
  }
  if (streak.samples == 0 || (is_loss && now - streak.last > kLossPause)) streak = {now};
  streak.last = now;
  // One sample alone may span a link's coming up.
  if (++streak.samples < 2 || (is_loss && now - streak.since < kLastingLoss)) return;
  if (is_loss) {
    Fact fact = writer.about(
        measure == gaps ? FactKind::packets_missed : FactKind::packets_lost, port,
        measure == ack_timeouts
            ? "its QPs waited " + format_duration(sampled.amount) + " in all, within " +
                  format_duration(sampled.whole) + ", for acknowledgements that came late or not at all"
            : "the device counted " + counted(static_cast<std::uint64_t>(sampled.amount), "sequence error") + " in " +
                  counted(static_cast<std::uint64_t>(std::max<std::int64_t>(sampled.whole, 0)), "packet") + " (" +
                  percent(share) + ")");
    fact.grade = Grade::counted;
    fact.begin = streak.since;
    writer.state(std::move(fact));
  } else if (measure == pause) {
    writer.open(FactKind::paused, port, streak.since,
                "one priority was paused for " + percent(share) + " of " + format_duration(sampled.whole));
  } else if (measure == rate) {
    writer.open(FactKind::link_slow, port, streak.since,
                "it runs at " + gigabits(sampled.amount) + ", and has had " + gigabits(best_rate));
  } else if (measure == pcie) {
    writer.open(FactKind::pcie_slow, port, streak.since, "the PCIe link of " + printable(sampled.hop));
  } else if (is_saturated) {
    writer.open(FactKind::link_errors, port, streak.since,
                "its count of errors rose to 65535 and stays there; `perfquery -R` resets it");
  } else {
    writer.open(FactKind::link_errors, port, streak.since,
                "it counted " + counted(static_cast<std::uint64_t>(sampled.amount), "physical error") + " in " +
                    format_duration(sampled.whole));
  }
}

}  // namespace cmwatch
