// The kernel's module loader, about a module that uses the RDMA core: kernel/module.
#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Parsed parse(std::string_view text) {
  for (const std::string_view marker : {": disagrees about version of symbol ", ": Unknown symbol "}) {
    auto symbol = word_after(text, marker);
    symbol.remove_prefix(std::min(symbol.find_first_not_of('_'), symbol.size()));
    if (symbol.starts_with("ib_") || symbol.starts_with("rdma_"))
      return Statement{.program = word_before(text, marker)}.says(Sign::versions_disagree).as(Role::echo);
  }
  return std::nullopt;
}

}  // namespace

const Dialect kModules{.speaker = Speaker::consumer,
                       .parse = parse,
                       .keywords = "about version of symbol|Unknown symbol ",
                       .openings = "*: disagrees about |*: Unknown symbol "};

}  // namespace cmwatch::dialect
