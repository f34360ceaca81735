// Who really wrote a kernel line. Users name their programs and files, and the kernel prints those names.
#pragma once

#include <functional>
#include <string_view>

namespace cmwatch::dialect {

// Whether the kernel says something here about a process, in words that the process's user can choose.
bool quotes_a_user(std::string_view message);
// Whether `message` begins as `opens` wants. In a saved log, a prefix that we do not know may come
// first.
bool has_opening(std::string_view message, bool may_have_prefix, const std::function<bool(std::string_view)>& opens);

}  // namespace cmwatch::dialect
