// Whether this node may take jobs, from its agent's status, and that answer in each caller's convention.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "agent/health/act.h"

#define CMWATCH_CALLERS(X) X(nagios) X(npd) X(prolog) X(slurm) X(kubernetes)

namespace cmwatch {

CMWATCH_NAMED_ENUM(Caller, CMWATCH_CALLERS);

struct NodeHealth {
  Health health = Health::unknown;
  std::string brief{};  // "mlx5_3 down": with "cmwatch:", it fits the 20 characters that sinfo shows
  std::string summary{};
  std::string cause{};
  std::string fault{};  // its id
  Nanos unfailed_for = 0;
};

NodeHealth health_from(const nlohmann::json& status, Nanos wall);
// One line, without its end.
std::string line_for(Caller caller, const NodeHealth& node);
int exit_status_for(Caller caller, Health health);

}  // namespace cmwatch
