// Every device's table of QPs, how far each can be trusted, and which CM id a QP belongs to.
#pragma once

#include <map>

#include "agent/analysis/identity/id_registry.h"
#include "agent/analysis/identity/qp_table.h"

namespace cmwatch {

struct QpDevice {
  QpTable table{};
  std::optional<QpWatch> watch{};
  bool present = false;
  bool has_qps = false;
  bool inventoried = false;            // since the kprobes came up
  bool overflowed = false;             // since its last inventory
  Nanos trusted_since = -kLatestTime;  // when its last inventory began

  bool sees(std::uint32_t any_of) const { return watch && (watch->sight & any_of) != 0; }
};

class QpDevices {
 public:
  using ByIndex = std::map<std::uint32_t, QpDevice>;

  QpDevices(Ledger& ledger, IdRegistry& ids) : ledger_(ledger), ids_(ids) {}

  // Null if there are too many.
  QpDevice* at(std::uint32_t index);
  ByIndex& all() { return devices_; }
  const ByIndex& all() const { return devices_; }
  std::optional<std::uint32_t> index_of(const Name& name) const;
  bool put(QpDevice& device, std::uint32_t number, Qp qp);
  static Qp qp_of(const Event& event, std::uint32_t remote, QpState state);
  KernelId* id_of(std::uint32_t index, std::uint32_t number, const Qp& qp) const;
  Qp with_its_connection(std::uint32_t index, std::uint32_t number, Qp qp) const;
  Subject subject_of(std::uint32_t index, const Qp& qp) const;

  bool following = false;  // the kprobes are on
  Nanos last_gap = -kLatestTime;

 private:
  Ledger& ledger_;
  IdRegistry& ids_;

  ByIndex devices_;
};

}  // namespace cmwatch
