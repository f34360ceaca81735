// std::erase_if for a map whose predicate also changes the entries that stay.
#pragma once

#include <iterator>

namespace cmwatch {

template <typename Map, typename Goes>
std::size_t sweep(Map& map, Goes goes) {
  const std::size_t before = map.size();
  for (auto at = map.begin(); at != map.end();) at = goes(*at) ? map.erase(at) : std::next(at);
  return before - map.size();
}

}  // namespace cmwatch
