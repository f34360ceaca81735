// Facts as JSON lines, for the state directory, `cmwatch facts` and /facts. docs/formats.md describes each member.
#pragma once

#include "agent/facts/fact_store.h"

namespace cmwatch {

struct FactsHeader {
  Name host{};
  Nanos time = 0;  // of the calendar, as every stored time is
  std::string boot_id{};
  Nanos clock_offset = 0;  // from the writer's own clock to the calendar's
};

struct StoredLine {
  std::optional<FactsHeader> header{};
  std::optional<Fact> fact{};
  bool is_of_unknown_kind = false;  // so `fact` says that its time was not watched
};

// Those that reach into the period. What could be seen comes last, so that a page that is cut short clears nobody.
std::string encode_facts(const FactsHeader& header, std::vector<Fact> facts, Nanos since = 0,
                         Nanos until = kLatestTime);
// Throws std::invalid_argument, with the cause.
StoredLine decode_fact(std::string_view line);
// That the host had an agent when the page was written, whatever it could see, and what that has forgotten.
std::vector<Fact> facts_of(const FactsHeader& header);
// `why` completes a sentence that begins with the host's name.
Fact unwatched(const Name& host, Nanos from, Nanos until, const Name& why, int status = 0);
void shift(Fact& fact, Nanos by);

}  // namespace cmwatch
