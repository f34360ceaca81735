// Passes over a log sixteen bytes at a time, since nearly all of it has nothing to do with the CM.
#pragma once

#include <cstddef>
#include <string_view>

namespace cmwatch {

// The first place where a line might concern the CM, or npos. Every such line has one; some others do too.
std::size_t find_keyword(std::string_view text);
std::size_t count_lines(std::string_view text);

}  // namespace cmwatch
