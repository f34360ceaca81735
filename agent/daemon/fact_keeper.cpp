#include "agent/daemon/fact_keeper.h"

#include <condition_variable>

#include "agent/daemon/own_facts.h"
#include "agent/facts/stored_facts.h"
#include "agent/sources/logs/log_time.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/procfs.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr Nanos kQuietPeriod = 60 * kSecond;
constexpr std::size_t kLargestFacts = std::size_t{64} << 20U;

}  // namespace

FactKeeper::FactKeeper(const std::string& state_directory, Monitor& monitor, LogWriter& log)
    : path_(facts_path(state_directory)), monitor_(monitor), log_(log) {
  load();
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void FactKeeper::load() {
  const auto text = read_file(path_, kLargestFacts);
  if (!text && text.error().code != ENOENT)
    log_.note(Severity::warning, "the stored facts are lost: " + text.error().message);
  if (!text) return;
  std::optional<FactsHeader> header;
  std::vector<Fact> facts;
  std::string problem;
  for (std::string_view rest = *text; !rest.empty();) {
    try {
      StoredLine line = decode_fact(take_until(rest, '\n'));
      if (line.header) header = line.header;
      if (line.fact) facts.push_back(std::move(*line.fact));
    } catch (const std::invalid_argument& error) {
      problem = error.what();
    }
  }
  if (!problem.empty()) {
    std::rename(path_.c_str(), (path_ + ".unread").c_str());
    log_.note(Severity::warning,
              "some stored facts are left out, because " + problem + "; the file is kept as facts.jsonl.unread");
  }
  if (!header) return;
  if (!problem.empty()) facts.push_back(unwatched({}, 0, header->time, "lost facts to a damaged file"));
  const bool same_boot = header->boot_id == boot_id();
  // A clock that was set back must not put the last boot into this one.
  const Nanos offset = same_boot ? header->clock_offset : std::max(wall_now() - monotonic_now(), header->time);
  for (Fact& fact : facts) shift(fact, -offset);
  monitor_.resume(std::move(facts), header->time - offset, same_boot);
}

std::string FactKeeper::page(Nanos since, Nanos until, std::optional<std::uint32_t> seen_by) const {
  return facts_page(seen_by ? facts_seen_by(*seen_by, monitor_.facts()) : monitor_.facts(), since, until);
}

std::string facts_page(std::vector<Fact> facts, Nanos since, Nanos until) {
  const Nanos now = wall_now();
  const Nanos offset = now - monotonic_now();
  for (Fact& fact : facts) shift(fact, offset);
  return encode_facts({printable(own_host_name()), now, boot_id(), offset}, std::move(facts),
                      std::max(since, now - kFactsKept), until);
}

void FactKeeper::save() {
  const std::lock_guard lock(saving_);
  const auto written = replace_file(path_, page(), {.mode = 0640, .is_durable = true});
  if (!written && !is_failing_)
    log_.note(Severity::warning, "cannot keep the facts for the next start: " + written.error().message);
  is_failing_ = !written;
}

// A trouble is on disk within a second, unless writing would then take over a hundredth of a core.
void FactKeeper::run(const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  auto saved = monitor_.fact_changes();
  Nanos saved_at = monotonic_now();
  Nanos rest = kSecond;
  while (!never.wait_for(lock, stop, std::chrono::nanoseconds(std::exchange(rest, kSecond)),
                         [&] { return stop.stop_requested(); })) {
    const auto changes = monitor_.fact_changes();
    if (changes.first == saved.first && (changes == saved || monotonic_now() - saved_at < kQuietPeriod)) continue;
    const Nanos began = read_clock(CLOCK_THREAD_CPUTIME_ID);
    save();
    saved = changes;
    saved_at = monotonic_now();
    rest = std::max(kSecond, 100 * (read_clock(CLOCK_THREAD_CPUTIME_ID) - began));
  }
}

HttpReply facts_are_closed() {
  return {403, "facts name users' jobs; set basic_auth in the agent's configuration, or \"facts\": {\"open\": true}\n"};
}

HttpRoute FactKeeper::route(bool is_open) const {
  return {"/facts", true, [this, is_open](const HttpRequest& request) -> HttpReply {
            if (!is_open) return facts_are_closed();
            std::array<Nanos, 2> period{0, kLatestTime};
            for (const bool is_end : {false, true}) {
              const auto given = request.parameters.find(is_end ? "until" : "since");
              if (given == request.parameters.end()) continue;
              const auto time = parse_moment(given->second, wall_now());
              if (!time)
                return {400, given->first + ": expected a time such as 2026-03-01T14:05:00Z, -1h or 1772373900\n"};
              period[is_end ? 1 : 0] = *time;
            }
            return {200, page(period[0], period[1]), "application/x-ndjson"};
          }};
}

}  // namespace cmwatch
