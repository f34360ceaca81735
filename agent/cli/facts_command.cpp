#include "agent/cli/agent_socket.h"
#include "agent/cli/report_options.h"
#include "agent/daemon/fact_keeper.h"
#include "agent/facts/stored_facts.h"
#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// An agent that is stopped has left them in its state directory.
std::string latest_page(const std::vector<std::string>& state_dirs) {
  auto page = ask_agent(state_dirs, AgentPage::facts);
  if (page) return std::move(*page);
  for (const std::string& place : state_dirs) {
    if (auto stored = read_file(facts_path(place), std::size_t{64} << 20U)) return std::move(*stored);
  }
  throw std::runtime_error(page.error().message);
}

}  // namespace

int run_facts(const FactsArguments& arguments) {
  const Nanos since = parse_limit("--since", arguments.since).value_or(0);
  const Nanos until = parse_limit("--until", arguments.until).value_or(kLatestTime);
  const std::string page = latest_page(likely_state_dirs(arguments.state_dir));
  FactsHeader header;
  std::vector<Fact> facts;
  for (std::string_view rest = page; !rest.empty();) {
    StoredLine line = decode_fact(take_until(rest, '\n'));
    if (line.header) header = *line.header;
    if (line.fact) facts.push_back(std::move(*line.fact));
  }
  header.time = wall_now();  // so that the time since a stop counts as unseen
  if (!write_all(STDOUT_FILENO, encode_facts(header, std::move(facts), since, until)))
    throw std::runtime_error(errno_error("cannot write the facts").message);
  return kExitDone;
}

}  // namespace cmwatch
