#include "agent/analysis/facts/stored_facts.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr std::size_t kLongestLine = 16'384;
// A failure is judged with what came this long before it.
constexpr Nanos kContext = 600 * kSecond;

// Names are stored: add, never change. A member that has its default is left out.
template <typename AnyFact, typename Visit>
void each_member(AnyFact& fact, Visit visit) {
  visit("grade", fact.grade);
  visit("device", fact.device);
  visit("port", fact.port);
  visit("source", fact.source);
  visit("peer", fact.peer);
  visit("service", fact.service);
  visit("pid", fact.owner.pid);
  visit("process", fact.owner.process);
  visit("workload", fact.owner.workload);
  visit("is_program", fact.owner.is_program);
  visit("is_claim", fact.owner.is_claim);
  visit("status", fact.status);
  visit("value", fact.value);
  visit("begin", fact.begin);
  visit("known", fact.known);
  visit("last", fact.last);
  visit("age", fact.age);
  visit("open", fact.open);
  visit("words", fact.words);
  visit("advice", fact.advice);
  visit("ending", fact.ending);
  visit("order", fact.order);
  visit("id", fact.id);
  visit("fault", fact.fault);
}

template <typename Value>
void write(Json& line, const char* key, const Value& value) {
  if (value == Value{}) return;
  if constexpr (std::is_enum_v<Value>) {
    line[key] = name(value);
  } else if constexpr (std::is_class_v<Value>) {
    line[key] = value.text();
  } else {
    line[key] = value;
  }
}

template <typename Value>
void read(const Json& line, const char* key, Value& value) {
  const auto member = line.find(key);
  if (member == line.end()) return;
  if constexpr (std::is_same_v<Value, Grade>) {
    value = from_name<Grade>(member->get<std::string>()).value_or(Grade::claimed);
  } else if constexpr (std::is_same_v<Value, Address>) {
    value = Address::of(printable(member->get<std::string>(), 64));
  } else if constexpr (std::is_same_v<Value, Name>) {
    value = printable(member->get<std::string>(), 2048);
  } else {
    if (member->is_number_float()) throw std::invalid_argument(std::string(key) + " is not a whole number");
    value = member->get<Value>();
  }
}

Json line_of(const Name& host, std::string_view kind) {
  return {{"cmwatch_facts", kVersion}, {"host", host.text()}, {"kind", kind}};
}

std::string dump(const Json& line) { return line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"; }

StoredLine decode(const Json& line) {
  if (line.at("cmwatch_facts") != kVersion) throw std::invalid_argument("its facts are of a later release of cmwatch");
  const Name host = printable(line.at("host").get<std::string>());
  const auto kind_name = line.at("kind").get<std::string>();
  const auto sane = [](Nanos time) { return std::clamp<Nanos>(time, 0, kLatestTime - 1); };
  if (kind_name == "header")
    return {.header = FactsHeader{host, sane(line.at("time")), line.at("boot_id"), sane(line.at("clock_offset"))}};
  const auto kind = from_name<FactKind>(kind_name);
  if (!kind) return {};
  Fact fact{.kind = *kind, .host = host};
  each_member(fact, [&](const char* key, auto& value) { read(line, key, value); });
  read(line, "uid", fact.owner.uid);
  read(line, "count", fact.count);
  fact.count = std::min<std::uint64_t>(fact.count, UINT32_MAX);
  if (line.contains("finding")) fact.finding = from_name<FindingKind>(line["finding"].get<std::string>());
  if (line.contains("reason")) fact.reason = from_name<EndReason>(line["reason"].get<std::string>());
  for (Nanos* time : {&fact.begin, &fact.known, &fact.last, &fact.age}) *time = sane(*time);
  fact.open = fact.open && sort_of(fact.kind) == FactSort::state;
  return {.fact = std::move(fact)};
}

}  // namespace

Fact presence_of(const FactsHeader& header) {
  return {.kind = FactKind::watched,
          .host = header.host,
          .value = 1,
          .begin = header.time,
          .known = header.time,
          .last = header.time};
}

void shift(Fact& fact, Nanos by) {
  for (Nanos* time : {&fact.begin, &fact.known, &fact.last}) *time += by;
}

std::string encode_facts(const FactsHeader& header, std::vector<Fact> facts, Nanos since, Nanos until) {
  Json first = line_of(header.host, "header");
  first.update({{"time", header.time}, {"boot_id", header.boot_id}, {"clock_offset", header.clock_offset}});
  std::string page = dump(first);
  std::ranges::stable_sort(facts, {},
                           [](const Fact& fact) { return std::pair(fact.kind == FactKind::watched, fact.known); });
  for (const Fact& fact : facts) {
    // A later boot shows that the host was down.
    const bool is_timeless = fact.kind == FactKind::has_address || fact.kind == FactKind::booted;
    if (!is_timeless && ((!fact.open && fact.last < since - kContext) || fact.begin - kContext > until)) continue;
    Json line = line_of(header.host, name(fact.kind));
    each_member(fact, [&](const char* key, const auto& value) { write(line, key, value); });
    if (fact.owner.uid != kUnknownUser) line["uid"] = fact.owner.uid;
    if (fact.count != 1) line["count"] = fact.count;
    if (fact.finding) line["finding"] = name(*fact.finding);
    if (fact.reason) line["reason"] = name(*fact.reason);
    page += dump(line);
  }
  return page;
}

StoredLine decode_fact(std::string_view line) {
  if (line.size() > kLongestLine) throw std::invalid_argument("a line is too long for a fact");
  try {
    return decode(Json::parse(line));
  } catch (const Json::exception&) {
    throw std::invalid_argument("a line is cut short, or is no fact");
  }
}

}  // namespace cmwatch
