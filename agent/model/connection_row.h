// A CM connection, a connected QP, or a connection together with its QP.
#pragma once

#include <functional>
#include <optional>

#include "agent/model/subject.h"

namespace cmwatch {

struct ConnectionRow {
  Subject subject{};
  std::optional<IdState> state{};  // nothing without the CM
  std::uint32_t qp = 0;            // 0: none that is connected, or unknown
  std::uint32_t remote_qp = 0;
  bool qp_in_error = false;
  bool failed = false;  // the device put it there
  Nanos since = 0;
  bool older = false;  // it was there when we began to look
};

using RowSink = std::function<void(const ConnectionRow&)>;

}  // namespace cmwatch
