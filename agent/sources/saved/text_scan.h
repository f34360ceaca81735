// What can be told of a block of text sixteen bytes at a time.
#pragma once

#include <cstddef>
#include <string_view>

namespace cmwatch {

std::size_t count_lines(std::string_view text);
// The first byte of a word that cleaning might change, or npos.
std::size_t find_unusual(std::string_view text);

}  // namespace cmwatch
