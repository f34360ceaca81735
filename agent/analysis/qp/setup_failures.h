// Words for what fails while a program sets RDMA up, with the proof that only the live agent has.
#pragma once

#include "agent/analysis/ledger.h"
#include "probes/events/qp_setup.h"

namespace cmwatch {

void report_failed_call(Ledger& ledger, const Event& event, const VerbsFailed& failed);
// For a move that failed. `finding` has its subject, and gets its fact's kind, its cause, reason and next check.
void explain_move(const DeviceRegistry& devices, const QpMoved& move, Finding& finding);
// "; it was connected with an MTU of 4096 and GID index 3 (v2)", or nothing.
std::string describe_setup(const QpSetup& setup);
// Makes it a fault of the GID, if the QP's was link-local and the device has a better one.
bool blame_link_local_gid(const DeviceRegistry& devices, const QpSetup& setup, Finding& finding);

}  // namespace cmwatch
