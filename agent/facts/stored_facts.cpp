#include "agent/facts/stored_facts.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "agent/model/progress.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr std::size_t kLongestLine = 60'000;
// A failure is judged with what came this long before it.
constexpr Nanos kContext = 600 * kSecond;
// One for each alternative of FactDetail.
constexpr std::array<const char*, std::variant_size_v<FactDetail>> kDetailKeys{
    "", "state", "cause", "ended_by", "parting", "waits_for", "gid_type", "qp_failure"};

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
  visit("retry_time", fact.retry_time);
  visit("open", fact.open);
  visit("is_unused", fact.is_unused);
  visit("words", fact.words);
  visit("advice", fact.advice);
  visit("ending", fact.ending);
  visit("order", fact.order);
  visit("id", fact.id);
  visit("fault", fact.fault);
}

template <typename AnySample, typename Visit>
void each_member_of_sample(AnySample& sample, Visit visit) {
  visit("state", sample.state);
  visit("thread", sample.thread);
  visit("wait_channel", sample.wait_channel);
  visit("cpu_time", sample.cpu_time);
  visit("traffic", sample.traffic);
  visit("silent_for", sample.silent_for);
  visit("idle_for", sample.idle_for);
  visit("unread_qps", sample.unread_qps);
  visit("failed_qps", sample.failed_qps);
  visit("shares_device", sample.shares_device);
  visit("times_out", sample.times_out);
  visit("is_paused", sample.is_paused);
  visit("sends_rnr", sample.sends_rnr);
  visit("gets_rnr", sample.gets_rnr);
  visit("send_psns", sample.send_psns);
  visit("receive_psns", sample.receive_psns);
}

template <typename Value>
void write(Json& line, const char* key, const Value& value) {
  if (value == Value{}) return;
  if constexpr (std::is_enum_v<Value>) {
    line[key] = name(value);
  } else if constexpr (requires { value.text(); }) {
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
  } else if constexpr (std::is_enum_v<Value>) {
    value = from_name<Value>(member->get<std::string>()).value_or(Value::unknown);
  } else if constexpr (std::is_same_v<Value, Address>) {
    value = Address::of(printable(member->get<std::string>(), 64));
  } else if constexpr (std::is_same_v<Value, Name>) {
    value = printable(member->get<std::string>(), 2048);
  } else {
    if (member->is_number_float()) throw std::invalid_argument(std::string(key) + " is not a whole number");
    value = member->get<Value>();
  }
}

template <std::size_t Index = 1>
void read_detail(const Json& line, FactDetail& detail) {
  if constexpr (Index < kDetailKeys.size()) {
    const auto member = line.find(kDetailKeys[Index]);
    if (member == line.end()) return read_detail<Index + 1>(line, detail);
    if (const auto value =
            from_name<std::variant_alternative_t<Index, FactDetail>>(member->template get<std::string>()))
      detail = *value;
  }
}

// Release 0.1 stored a detail as its place in one of these lists.
void read_numbered_detail(Fact& fact) {
  using enum FactKind;
  const auto take = [&](auto& member, std::initializer_list<FactDetail> details) {
    const auto place = static_cast<std::size_t>(std::exchange(member, 0));
    if (place < details.size()) fact.detail = details.begin()[place];
  };
  constexpr int kPlaceOfPacketsLost = 49;
  if (fact.kind == uses_device && fact.value == kPlaceOfPacketsLost) {
    fact.value = 0;
    fact.detail = packets_lost;
  } else if (fact.kind == uses_device) {
    take(fact.value, {firmware_failed, device_fatal, link_down, qp1_error, sends_stuck, no_manager, link_errors,
                      link_slow, paused});
  }
  if (fact.kind == process_ended) take(fact.value, {KilledBy::unknown, KilledBy::launcher, KilledBy::oom_killer});
  if (fact.kind == connection_ended)
    take(fact.status, {CloseReason::silently, CloseReason::after_asking, CloseReason::qp_failed});
  if (fact.kind == hang_symptom) take(fact.status, {Cause::kernel, Cause::unacked_events, Cause::claimed});
  if (fact.kind == connected_with) take(fact.status, {{}, GidType::ib, GidType::v1, GidType::v2});
}

void write_qps(Json& line, const QpList& list) {
  Json& owners = line["qps"] = Json::array();
  for (const auto& [owner, qps, connected] : list.owners) {
    Json& item = owners.emplace_back(Json::object());
    write(item, "pid", owner.pid);
    write(item, "process", owner.process);
    write(item, "workload", owner.workload);
    if (owner.uid != kUnknownUser) item["uid"] = owner.uid;
    std::string ends;
    for (const auto& [peer, number, remote] : qps)
      ends.append(ends.empty() ? "" : ",")
          .append(peer.text() + ' ' + std::to_string(number) + ' ' + std::to_string(remote));
    item["ends"] = std::move(ends);
    if (!connected.empty()) item["connected_ms"] = connected;
  }
  write(line, "qps_are_all", list.is_whole);
}

std::shared_ptr<const QpList> read_qps(const Json& line) {
  if (!line.contains("qps")) return nullptr;
  auto list = std::make_shared<QpList>();
  read(line, "qps_are_all", list->is_whole);
  for (const Json& item : line["qps"]) {
    auto& [owner, qps, connected] = list->owners.emplace_back();
    read(item, "pid", owner.pid);
    read(item, "process", owner.process);
    read(item, "workload", owner.workload);
    read(item, "uid", owner.uid);
    connected = item.value("connected_ms", connected);
    const std::string ends = printable(item.at("ends").get_ref<const std::string&>(), kLongestLine);
    qps.reserve(static_cast<std::size_t>(std::ranges::count(ends, ',')) + 1);
    for (std::string_view rest = ends; !rest.empty();) {
      std::string_view end = take_until(rest, ',');
      qps.push_back({Address::of(take_until(end, ' ').substr(0, 64)),
                     leading_number<std::uint32_t>(take_until(end, ' ')).value_or(0),
                     leading_number<std::uint32_t>(end).value_or(0)});
    }
  }
  return list;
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
  if (!kind) {
    Fact unread = unwatched(host, 0, kLatestTime - 1, "has facts of a kind that a later cmwatch added");
    read(line, "begin", unread.begin);
    if (!line.value("open", false)) read(line, "last", unread.last);
    unread.known = unread.begin = sane(unread.begin);
    unread.last = sane(unread.last);
    return {.fact = std::move(unread), .is_of_unknown_kind = true};
  }
  Fact fact{.kind = *kind, .host = host};
  each_member(fact, [&](const char* key, auto& value) { read(line, key, value); });
  read(line, "uid", fact.owner.uid);
  read(line, "count", fact.count);
  fact.count = std::min<std::uint64_t>(fact.count, UINT32_MAX);
  if (line.contains("finding")) fact.finding = from_name<FindingKind>(line["finding"].get<std::string>());
  if (line.contains("reason")) fact.reason = from_name<EndReason>(line["reason"].get<std::string>());
  for (Nanos* time : {&fact.begin, &fact.known, &fact.last, &fact.age, &fact.retry_time}) *time = sane(*time);
  read_detail(line, fact.detail);
  if (fact.is({})) read_numbered_detail(fact);
  fact.qps = read_qps(line);
  if (line.contains("progress")) {
    ProgressSample sample;
    each_member_of_sample(sample, [&](const char* key, auto& value) { read(line["progress"], key, value); });
    for (Nanos* time : {&sample.silent_for, &sample.idle_for}) *time = std::min(sane(*time), fact.last);
    fact.progress = std::make_shared<ProgressSample>(std::move(sample));
  }
  fact.open = fact.open && sort_of(fact.kind) == FactSort::state;
  return {.fact = std::move(fact)};
}

}  // namespace

Fact unwatched(const Name& host, Nanos from, Nanos until, const Name& why, int status) {
  return {.kind = FactKind::unwatched,
          .host = host,
          .status = status,
          .begin = from,
          .known = from,
          .last = until,
          .words = why};
}

std::vector<Fact> facts_of(const FactsHeader& header) {
  const Nanos time = header.time;
  std::vector<Fact> facts{
      {.kind = FactKind::watched, .host = header.host, .value = 1, .begin = time, .known = time, .last = time}};
  if (time > kFactsKept)
    facts.push_back(unwatched(header.host, 0, time - kFactsKept, "keeps its facts for only 24 hours", kOutsidePage));
  return facts;
}

void shift(Fact& fact, Nanos by) {
  for (Nanos* time : {&fact.begin, &fact.known, &fact.last}) *time += by;
}

std::string encode_facts(const FactsHeader& header, std::vector<Fact> facts, Nanos since, Nanos until) {
  Json first = line_of(header.host, "header");
  first.update({{"time", header.time}, {"boot_id", header.boot_id}, {"clock_offset", header.clock_offset}});
  std::string page = dump(first);
  const Name not_asked = "was not asked for that time";
  if (since - kContext > std::max<Nanos>(header.time - kFactsKept, 0))
    facts.push_back(unwatched(header.host, 0, since - kContext, not_asked, kOutsidePage));
  if (until < header.time - kContext)
    facts.push_back(unwatched(header.host, until + kContext, header.time, not_asked, kOutsidePage));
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
    std::visit(
        [&]<typename Detail>(Detail detail) {
          if constexpr (std::is_enum_v<Detail>) line[kDetailKeys[fact.detail.index()]] = name(detail);
        },
        fact.detail);
    if (fact.qps) write_qps(line, *fact.qps);
    if (fact.progress)
      each_member_of_sample(*fact.progress, [&](const char* key, auto& value) { write(line["progress"], key, value); });
    std::string text = dump(line);
    if (text.size() > kLongestLine && line.erase("qps") > 0) text = dump(line);
    page += text;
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
