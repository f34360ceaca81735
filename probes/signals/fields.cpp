#include "probes/signals/fields.h"

#include <algorithm>

#include "probes/events/address.h"
#include "probes/events/text.h"

namespace cmwatch::signals {
namespace {

std::string_view after_name(std::string_view line, std::string_view name) {
  for (auto at = line.find(name); at != std::string_view::npos; at = line.find(name, at + 1)) {
    const auto rest = line.substr(at + name.size());
    if ((at == 0 || line[at - 1] == ' ') && rest.starts_with('=')) return rest.substr(1);
  }
  return {};
}

std::optional<std::int64_t> parse_number(std::string_view word) {
  // An address is printed without a sign, and is hexadecimal.
  const bool hexadecimal = word.starts_with("0x") || (word.size() == 16 && word.starts_with("ff"));
  if (!hexadecimal) return leading_number<std::int64_t>(word);
  const auto value = leading_number<std::uint64_t>(word.substr(word.starts_with("0x") ? 2 : 0), 16);
  return value ? std::optional(static_cast<std::int64_t>(*value)) : std::nullopt;
}

}  // namespace

std::string_view TextFields::from(const Field& field) const {
  std::string_view rest;
  if (field.position >= 0) {
    rest = after(line_, ")");
    for (int i = 0; i <= field.position; ++i) rest = after(rest, "=");
  } else if (field.marker == "^") {
    rest = line_;
  } else {
    rest = field.marker.empty() ? after_name(line_, field.name) : after(line_, field.marker);
  }
  if (!field.then.empty()) rest = after(rest, field.then);
  complete_ = complete_ && (field.optional || !rest.empty());
  return rest;
}

std::string_view TextFields::word(const Field& field) const { return until_any(from(field), " ,"); }

std::int64_t TextFields::spelled(const Field& field, std::span<const std::string_view> names) const {
  const auto given = word(field);
  if (const auto value = parse_number(given)) return *value;
  if (names.empty()) {
    complete_ = complete_ && field.optional;
    return 0;
  }
  const std::string wanted = lower_case(given.starts_with("REJ_") ? given.substr(4) : given);
  const auto known = std::find(names.begin(), names.end(), wanted);
  return known != names.end() ? known - names.begin() : -1;
}

std::string TextFields::text(const Field& field) const { return printable(word(field), 64); }

SocketAddress TextFields::spelled_address(const Field& field) const {
  if (from(field).starts_with('{')) return SocketAddress::of_sockaddr(bytes(field));
  const auto given = word(field);
  const bool unset = !contains(given, ":") || (is_wildcard(given) && port_of(given) == "0");
  return unset ? std::string() : printable(given, 64);
}

// An array of 32-bit words: "{0x2f1d0002,0x10200c0}"
std::string TextFields::bytes(const Field& field) const {
  const auto rest = from(field);
  complete_ = complete_ && (field.optional || contains(rest, "}"));
  std::string all;
  for (auto list = until_any(after(rest, "{"), "}"); !list.empty();) {
    const auto value = static_cast<std::uint32_t>(parse_number(take_until(list, ',')).value_or(0));
    all.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  return all;
}

}  // namespace cmwatch::signals
