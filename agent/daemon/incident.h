// What evidence is saved for, and how much it matters. A lesser incident never takes what a worse one needs.
#pragma once

#include "agent/model/fault.h"

namespace cmwatch {

// Any user can bring the first about at will.
enum class Gravity : std::uint8_t { of_a_program, other_fault, device_fault, kernel_hang };

// `cause` is a destroy hang's or a fault's.
inline Gravity gravity_of(std::string_view cause) {
  if (cause == name(Cause::kernel)) return Gravity::kernel_hang;
  const auto fault = from_name<FaultCause>(cause);
  if (!fault || blame_of(*fault) == Blame::local_application) return Gravity::of_a_program;
  return blame_of(*fault) == Blame::local_device ? Gravity::device_fault : Gravity::other_fault;
}

struct Incident {
  std::string cause;
  std::string message;
  std::uint64_t fault = 0;       // its id, if there is one
  std::optional<Blame> blame{};  // none for a destroy hang
  std::string device{};
  FaultState state = FaultState::active;

  Gravity gravity() const { return gravity_of(cause); }
};

}  // namespace cmwatch
