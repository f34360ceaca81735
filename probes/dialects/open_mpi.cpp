// Open MPI's openib component: opal/mca/btl/openib and its help texts.
#include <cerrno>

#include "probes/dialects/dialects.h"
#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

Parsed parse(std::string_view text) {
  Statement mpi{.program = "openmpi"};
  // "from HOST to: PEER error polling LP CQ with status WORDS status number 12"
  if (const auto status = number_after(text, "status number"); status && contains(text, "error polling")) {
    mpi.host = word_before(text, " to: ");
    return mpi.completion(*status).to(word_after(text, " to: "));
  }
  if (contains_any(text, {"to allocate some locked memory", "failed to register memory in the driver"}))
    return mpi.failed(VerbsCall::reg_mr, -ENOMEM).as(Role::echo);
  // A job that goes on through UCX, or never meant to use RDMA, prints these too.
  if (contains_any(text, {"error initializing an OpenFabrics device", "No OpenFabrics connection schemes",
                          "MPI processes are unable to reach"}))
    return mpi.as(Role::hint);
  return contains(text, "retry count between two MPI processes") ? Parsed(mpi.as(Role::harmless)) : std::nullopt;
}

}  // namespace

const Dialect kOpenMpi{
    Speaker::job, parse,
    "error polling|some locked memory|memory in the driver|OpenFabrics |between two MPI|processes are unable"};

}  // namespace cmwatch::dialect
