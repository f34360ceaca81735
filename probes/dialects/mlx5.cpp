// NVIDIA's adapters: net/ethernet/mellanox/mlx5/core (health.c, cmd.c, en/reporter_tx.c) and infiniband/hw/mlx5.
#include <cerrno>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"
#include "probes/events/verbs_errors.h"

namespace cmwatch::dialect {
namespace {

constexpr std::string_view kHealthAdvice =
    "drain the host, and give the vendor `devlink health show` and the kernel log";
constexpr int kLeastSevereError = 3;  // as in syslog

// Tools and drivers probe for features, so most refused commands mean nothing.
Statement refused_command(const Statement& mlx5, std::string_view text) {
  const auto command = word_before(text, "(0x");
  const bool for_rdma = command.ends_with("_QP") || command == "CREATE_MKEY" || command == "CREATE_CQ" ||
                        command == "CREATE_DCT" || command == "ALLOC_PD" || command == "ALLOC_UAR";
  if (!for_rdma || command.starts_with("QUERY")) return mlx5.as(Role::harmless);
  const int error = number_after(text, "err(").value_or(0);
  if (contains_any(text, {"limits exceeded", "no resources"})) {
    Statement lacking = mlx5.says(Sign::resources_lacking, -ENOMEM).advising(kDeviceLimit.next_check);
    lacking.caller = static_cast<std::uint32_t>(number_after(text, "(pid").value_or(0));
    return lacking;
  }
  return mlx5.says(Sign::command_refused, error)
      .noting("the firmware's syndrome is ", word_after(text, "syndrome (", ")"));
}

Parsed parse_core(const Statement& mlx5, std::string_view text) {
  const Statement failed = mlx5.says(Sign::firmware_failed).as(Role::echo).advising(kHealthAdvice);
  if (const auto rest = after(text, "Health issue observed, "); !rest.empty()) {
    if (number_after(rest, "severity(").value_or(0) > kLeastSevereError) return mlx5.as(Role::unclear);
    return failed.noting(until_any(rest, ","));
  }
  if (contains_any(text, {"health recovery flow aborted", "health recovery failed", "Driver is in error state"}))
    return failed.noting("the driver could not recover the device");
  // Flow steering also speaks of a fatal error, without a number.
  if (contains_any(text, {"health compromised", "PCI slot is unavailable"}) || number_after(text, "Fatal error "))
    return failed;
  if (contains(text, "health recovery succeeded")) return mlx5.says(Sign::device_recovered);
  if (const auto words = after(after(text, " synd 0x"), ": "); !words.empty()) {
    return mlx5.as(Role::sequel).noting(words);
  }
  if (contains_any(text, {"No done completion", "timeout. Will cause a leak", "out of queue timeout",
                          "waiting for command semaphore"})) {
    return mlx5.says(Sign::command_timed_out).as(Role::echo).advising(kHealthAdvice);
  }
  if (contains(text, ") failed, status ")) return refused_command(mlx5, text);
  if (contains(text, "TX timeout")) return mlx5.says(Sign::transmit_timed_out).as(Role::echo);
  if (contains(text, "recovered after timeout")) return mlx5.as(Role::harmless);
  if (contains(text, "print_health_info")) return mlx5.as(Role::sequel);
  return std::nullopt;
}

Parsed parse(std::string_view text) {
  if (contains(text, "mlx5_core ")) return parse_core(driver_line(text, "mlx5_core", false), text);
  const Statement mlx5 = driver_line(text, "mlx5_ib", true);
  if (mlx5.device.empty() || !contains(text, "(pid ")) return std::nullopt;
  if (const auto status = number_after(text, "WC error:")) return mlx5.completion(*status);
  // With the driver's debugging on.
  if (const auto syndrome = number_after(text, "): syndrome 0x", 16)) {
    return mlx5.completion(status_of_syndrome(*syndrome)).as(Role::echo);
  }
  if (contains(text, " error cqe on cqn")) return mlx5.as(Role::harmless);
  if (const auto error = number_after(text, "reg mr failed. status")) {
    return mlx5.says(Sign::resources_lacking, *error).as(Role::echo).noting("a memory region could not be made");
  }
  if (contains(text, "Create QP type")) return mlx5.says(Sign::resources_lacking);
  if (contains(text, "dump error cqe")) return mlx5.as(Role::sequel);
  return std::nullopt;
}

}  // namespace

const Dialect kMlx5{.speaker = Speaker::driver,
                    .parse = parse,
                    .keywords =
                        "out of queue|command semaphore|Driver is in error|health|Fatal error |PCI slot is|No done "
                        "completion|Will cause a leak|op_mod(|TX timeout|"
                        "recovered after|WC error|Create QP type|error cqe|: syndrome 0x| synd 0x|reg mr failed|:(pid ",
                    .openings = "mlx5_core @|mlx5_core.sf |infiniband |mlx5_#:"};

}  // namespace cmwatch::dialect
