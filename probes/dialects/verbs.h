// The general reader: calls, errors, completions and events, in the words that every program has from rdma-core.
#pragma once

#include "probes/dialects/statement.h"

namespace cmwatch::dialect {

// `speaker` has what the program's dialect knows of the line. Nothing if the line names no failure in those words.
Parsed read_verbs(Statement speaker, std::string_view message);

}  // namespace cmwatch::dialect
