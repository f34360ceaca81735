// Answers each connection to a Unix socket with one page, and reads nothing. Users take turns.
#pragma once

#include <functional>
#include <thread>

#include "probes/common/handle.h"

namespace cmwatch {

class StatusServer {
 public:
  using Page = std::function<std::string(uid_t asker)>;

  StatusServer(UniqueFd listener, Page page);
  ~StatusServer();

 private:
  void run(const std::stop_token& stop) const;

  UniqueFd listener_;
  Page page_;
  std::jthread thread_;
};

}  // namespace cmwatch
