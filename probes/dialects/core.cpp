// The RDMA core: infiniband/core/cm.c and mad.c.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

// Spaces are ignored, so that a line reads the same wherever a terminal or a mail program broke it.
Parsed parse_timeout(std::string_view text) {
  std::array<char, 128> buffer;
  text = text.substr(0, buffer.size());
  std::size_t size = 0;
  for (const char c : text) {
    buffer[size] = c;
    size += c != ' ' ? 1 : 0;
  }
  text = {buffer.data(), size};

  if (text.starts_with("cm_id=") && contains(text, "timedout")) {
    auto pointer = after(text, "=");
    if (pointer.starts_with("0x")) pointer.remove_prefix(2);
    // The first wording gives only the current state, which is always idle.
    const auto states = after(text, "state");
    return Statement{.role = Role::destroy_timeout,
                     .status = contains(states, "->") ? leading_number(states).value_or(-1) : -1,
                     .object = leading_number<std::uint64_t>(pointer, 16).value_or(0)};
  }
  const auto lines = leading_number(text).value_or(0);
  if (lines <= 0 || !contains(text, "callbackssuppressed")) return std::nullopt;
  return Statement{.role = Role::destroy_timeouts_suppressed, .count = lines};
}

Parsed parse(std::string_view text) {
  if (const auto rest = after(text, "cm_destroy_id_wait_timeout:"); !rest.empty()) return parse_timeout(rest);
  const Statement core = driver_line(text, "ib_core", true);
  if (core.instance.empty()) return std::nullopt;
  if (contains_any(text, {"Couldn't change QP1 state", "Couldn't create ib_mad QP1", "on MAD QP (1)"})) {
    return core.says(Sign::qp1_failed).as(Role::echo).noting("QP1, which carries the CM's messages, is not up");
  }
  if (contains_any(text, {"Couldn't start port", "Couldn't open port"})) return core.as(Role::sequel);
  return std::nullopt;
}

}  // namespace

const Dialect kCore{.speaker = Speaker::driver,
                    .parse = parse,
                    .keywords = "cm_destroy_id_wait_timeout|Couldn't |MAD QP",
                    .openings = "cm_destroy_id_wait_timeout:|infiniband "};

}  // namespace cmwatch::dialect
