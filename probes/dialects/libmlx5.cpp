// What rdma-core's providers/mlx5/cq.c prints in any program: a header, and then the failed CQE in four rows of hex.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

constexpr std::size_t kRowSize = 4 * 8 + 3;
constexpr std::string_view kErrorOpcodes = "de";  // of the requester and of the responder

// The syndrome is the last byte of the second word. The opcode is the high half of the row's last byte.
Parsed parse_last_row(const Statement& library, std::string_view text) {
  if (contains(text, ": ")) text = after(text, ": ");  // pdsh's host
  if (text.size() != kRowSize || text.find_first_not_of("0123456789abcdef ") != text.npos) return std::nullopt;
  const int syndrome = leading_number(text.substr(15, 2), 16).value_or(0);
  if (syndrome == 0 || !contains(kErrorOpcodes, text.substr(kRowSize - 2, 1))) return std::nullopt;
  return library.completion(status_of_syndrome(syndrome)).as(Role::dump_ends);
}

Parsed parse(std::string_view text) {
  Statement library{.program = "program"};
  library.host = until_any(word_before(text, ": got completion with error"), ".");
  if (contains(text, "mlx5: ") && !library.host.empty()) return library.as(Role::dump_begins);
  return parse_last_row(library, text);
}

}  // namespace

const Dialect kLibmlx5{Speaker::job, parse, "got completion with error", "00000000 "};

}  // namespace cmwatch::dialect
