// Every dialect. A new one needs its file, and a word here and in meson.build.
#pragma once

#include "probes/dialects/statement.h"

// clang-format off
#define CMWATCH_DIALECTS(X) \
  X(kAgent) X(kCore) X(kNvme) X(kNvmet) X(kIser) X(kSrp) X(kNfs) X(kKsmbd) X(kLustre) X(kRtrs) X(kRds) \
  X(kBnxt) X(kIrdma) X(kMlx5) X(kNccl) X(kUcx) X(kSpdk) X(kMooncake) X(kLibfabric) X(kRping) X(kPerftest) \
  X(kModules) X(kNvshmem) X(kOpenMpi) X(kLaunchers) X(kLibmlx5) X(kVerbs)
#define CMWATCH_DECLARE_DIALECT(name) extern const Dialect name;
#define CMWATCH_DIALECT_ADDRESS(name) &(name),
// clang-format on

namespace cmwatch::dialect {

CMWATCH_DIALECTS(CMWATCH_DECLARE_DIALECT)
// The first that understands a line has it. The agent comes first, since it quotes the others, and the general reader
// of the verbs last.
inline constexpr std::array kDialects{CMWATCH_DIALECTS(CMWATCH_DIALECT_ADDRESS)};

}  // namespace cmwatch::dialect
