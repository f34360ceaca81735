// What kprobes fetch, in the one syntax that every kernel takes. RHEL 8 knows neither $argN nor arrays.
#pragma once

#include <string>

#include "probes/signals/fields.h"

namespace cmwatch::signals {

// The register that holds a function's argument at its entry. The first is 1.
std::string argument(int number);
// "+OFFSET(POINTER)"
std::string at(std::size_t offset, const std::string& pointer);

// A sockaddr_in6, or a shorter one, as the three fields NAME0 to NAME2.
std::string fetch_address(std::string_view name, std::size_t offset, const std::string& pointer);
SocketAddress read_address(const Fields& fields, std::string_view name);

// Without BTF, a QP's number and type are found by the shape of its struct ib_qp: they are its first numbers after
// real_qp, which points at the structure itself.
struct QpHead {
  std::uint64_t device_address = 0;
  std::uint32_t number = 0;
  int type = 0;
};
std::string fetch_qp_head(const std::string& qp);
// Nothing if the structure has another shape.
std::optional<QpHead> read_qp_head(const Fields& fields);

}  // namespace cmwatch::signals
