#include "probes/common/gid_table.h"

#include <arpa/inet.h>

#include <array>

#include "probes/common/files.h"

namespace cmwatch {

std::vector<GidEntry> read_gid_table(const std::string& port) {
  // The kernel fills the lowest free entry, so none is in use after this many that are not.
  constexpr int kLongestHole = 32;
  std::vector<GidEntry> entries;
  const bool is_ethernet = read_line(port + "/link_layer") == "Ethernet";
  for (int index = 0; index < (entries.empty() ? 0 : entries.back().index) + kLongestHole; ++index) {
    const auto read = [&](const char* directory) { return read_line(port + directory + std::to_string(index)); };
    in6_addr gid{};
    if (::inet_pton(AF_INET6, read("/gids/").c_str(), &gid) != 1 || (gid.s6_addr32[2] == 0 && gid.s6_addr32[3] == 0))
      continue;
    std::array<char, INET6_ADDRSTRLEN> text{};
    const bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&gid);
    ::inet_ntop(is_ipv4 ? AF_INET : AF_INET6, is_ipv4 ? static_cast<void*>(&gid.s6_addr32[3]) : &gid, text.data(),
                text.size());
    const char* type = !is_ethernet ? "ib" : read("/gid_attrs/types/").ends_with("v2") ? "v2" : "v1";
    entries.push_back({index, type, text.data(), read("/gid_attrs/ndevs/")});
  }
  return entries;
}

}  // namespace cmwatch
