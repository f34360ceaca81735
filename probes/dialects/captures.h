// What the named groups of a rule's expressions mean: a group's name is its field and its converter.
#pragma once

#include "probes/dialects/statement.h"

namespace cmwatch::dialect {

struct Field {
  std::string_view name;
  // False if the text is not what the name says, and then the row does not match.
  bool (*take)(Statement& statement, std::string_view text);
  bool sets_sign = false;  // so it is taken last
};

// Null for a name that is no field. Digits at its end are ignored, so that one expression can have a field twice.
const Field* field_named(std::string_view name);

}  // namespace cmwatch::dialect
