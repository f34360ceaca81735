#include "agent/model/finding.h"

#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::string_view kCheckDriver =
    "suspect the driver, the firmware or a VF reset, not the peer: read the kernel log, and run `cmwatch status`";

struct Entry {
  Severity severity;
  std::string_view headline;
  std::string_view next_check;
};
#define CMWATCH_ENTRY(kind, severity, headline, next_check) Entry{Severity::severity, headline, next_check},
constexpr std::array kEntries{CMWATCH_FINDINGS(CMWATCH_ENTRY)};

// These take the place of the kind's next check.
struct SpecialAdvice {
  FindingKind kind;
  FactKind fact;
  std::string_view next_check;
};
constexpr std::array<SpecialAdvice, 5> kSpecialAdvice{{
    {FindingKind::connect_error, FactKind::no_resources,
     "compare the sizes with the device's limits (`ibv_devinfo -v`), and check free memory"},
    {FindingKind::connect_error, FactKind::command_refused,
     "suspect the driver or the firmware: give the vendor the syndrome"},
    {FindingKind::connect_error, FactKind::failed_at_once,
     "check that `ip route get` names an interface listed by `rdma link`"},
    {FindingKind::task_blocked, FactKind::handler_deadlock, "update the module that destroys the id"},
    {FindingKind::call_failed, FactKind::no_resources,
     "check `ulimit -l` and free memory, and the sizes against `ibv_devinfo -v`"},
}};

const Entry& entry_of(FindingKind kind) { return kEntries[static_cast<std::size_t>(kind)]; }

}  // namespace

Severity severity_of(FindingKind kind) { return entry_of(kind).severity; }

std::string Finding::what() const {
  std::string headline(entry_of(kind).headline);
  if (const auto gap = headline.find("{}"); gap != std::string::npos) headline.replace(gap, 2, about);
  return incoming ? headline + " (incoming)" : headline;
}

void Finding::advise(std::string_view check) {
  if (check.empty()) return;
  next_check = check;
  fact.advice = as_sentence(check);
}

std::string_view advice_for(const Finding& finding) {
  for (const auto& [kind, fact, next_check] : kSpecialAdvice) {
    if (kind == finding.kind && fact == finding.fact.kind) return next_check;
  }
  return entry_of(finding.kind).next_check;
}

Name as_sentence(std::string_view check) {
  return check.empty() ? Name() : Name(upper_case(check.substr(0, 1)).append(check.substr(1)).append("."));
}

}  // namespace cmwatch
