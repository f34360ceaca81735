#include "probes/signals/kprobe_arguments.h"

#include <algorithm>

namespace cmwatch::signals {
namespace {

#if defined(__x86_64__)
constexpr std::array kRegisters{"%di", "%si", "%dx", "%cx", "%r8", "%r9"};
#elif defined(__aarch64__)
constexpr std::array kRegisters{"%x0", "%x1", "%x2", "%x3", "%x4", "%x5"};
#else
#error "the kprobes know the registers of x86-64 and arm64"
#endif

constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr std::size_t kAddressWords = 3;  // a sockaddr_in6 up to its scope
// real_qp is at byte 128 in Linux 5.10, and qp_type at byte 244 in 7.3.
constexpr std::size_t kFirstQpByte = 128;
constexpr auto kQpWords = std::to_array<std::string_view>(
    {"q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7", "q8", "q9", "qa", "qb", "qc", "qd", "qe", "qf", "qg"});
// uobject, event_handler, qp_context and two GIDs lie between real_qp and qp_num, and in some kernels more.
constexpr std::ptrdiff_t kFewestPointers = 5;

bool is_pointer_or_null(std::uint64_t word) { return word == 0 || word >> 56U >= 0xf0; }

}  // namespace

std::string argument(int number) { return kRegisters.at(static_cast<std::size_t>(number) - 1); }

std::string at(std::size_t offset, const std::string& pointer) {
  return "+" + std::to_string(offset) + "(" + pointer + ")";
}

std::string fetch_address(std::string_view name, std::size_t offset, const std::string& pointer) {
  std::string text;
  for (std::size_t i = 0; i < kAddressWords; ++i) {
    text.append(" ").append(name).append(std::to_string(i) + "=" + at(offset + i * kWord, pointer) + ":x64");
  }
  return text;
}

SocketAddress read_address(const Fields& fields, std::string_view name) {
  std::array<std::uint64_t, kAddressWords> words{};
  std::string field = std::string(name) + "0";
  for (std::uint64_t& word : words) {
    word = fields.uint64({.name = field, .optional = true});
    ++field.back();
  }
  // Trace text that was saved from release 0.1.0 has an array.
  if (words[0] == 0) return fields.address({.name = name, .optional = true});
  return SocketAddress::of_sockaddr({reinterpret_cast<const char*>(words.data()), sizeof words});
}

std::string fetch_qp_head(const std::string& qp) {
  std::string text = "self=" + qp + " object=" + at(0, qp);
  for (std::size_t i = 0; i < kQpWords.size(); ++i)
    text.append(" ").append(kQpWords[i]).append("=" + at(kFirstQpByte + i * kWord, qp));
  return text;
}

std::optional<QpHead> read_qp_head(const Fields& fields) {
  const std::uint64_t self = fields.uint64({.name = "self", .optional = true});
  if (self == 0) return std::nullopt;
  std::array<std::uint64_t, kQpWords.size()> words{};
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = fields.uint64({.name = kQpWords[i], .optional = true});
  const auto* real_qp = std::find(words.cbegin(), words.cend(), self);
  const auto* numbers = std::find_if_not(real_qp, words.cend(), is_pointer_or_null);
  if (numbers - real_qp <= kFewestPointers || words.cend() - numbers < 2) return std::nullopt;
  // qp_num, max_write_sge, max_read_sge and qp_type.
  const QpHead head{fields.uint64({"object"}), static_cast<std::uint32_t>(numbers[0]),
                    static_cast<int>(numbers[1] >> 32U)};
  return head.number >> 24U == 0 ? std::optional(head) : std::nullopt;
}

}  // namespace cmwatch::signals
