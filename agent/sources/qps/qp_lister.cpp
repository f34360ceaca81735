#include "agent/sources/qps/qp_lister.h"

#include <infiniband/verbs.h>

#include <algorithm>

namespace cmwatch {
namespace {

constexpr Nanos kSlowQp = kMillisecond;
constexpr int kInventoryDumps = 3;
constexpr std::size_t kBatchSize = 250;

bool is_connected(const rdma_netlink::Qp& qp) {
  return (qp.type == IBV_QPT_RC || qp.type == IBV_QPT_UC) && qp.remote != 0 && qp.state >= IBV_QPS_RTR &&
         qp.state <= IBV_QPS_ERR;
}

}  // namespace

void QpLister::kprobes_changed(std::int64_t abilities) {
  abilities_ = abilities;
  dumps_left_ = following() ? kInventoryDumps : 0;
  recheck_due_ = following();
  knows_all_ = false;
}

void QpLister::set_device(std::uint32_t ports, bool driver_is_known) {
  ports_ = ports;
  driver_is_known_ = driver_is_known;
}

bool QpLister::has_qps() {
  const auto usage = device_.usage();
  return usage && usage->may_have_connections(ports_);
}

bool QpLister::may_ask_by_number() {
  const bool safe = driver_is_known_ || device_.kernel_guards_queries();
  held_back_ = held_back_ || !safe;
  return safe;
}

bool QpLister::may_dump() {
  const bool safe = (!has_dumped_ && device_.is_quiet()) || device_.kernel_guards_queries();
  held_back_ = held_back_ || !safe;
  return safe;
}

bool QpLister::inventory_is_due() {
  return following() && (recheck_due_ || (!knows_all_ && (!has_qps() || (dumps_left_ > 0 && may_dump()))));
}

Result<QpDump> QpLister::list() {
  owners_.clear();
  asked_at_ = device_.now();
  if (inventory_is_due()) return take_inventory();
  std::set<std::uint32_t> seen;
  if (following()) {
    if (!may_ask_by_number()) return QpDump::failed;
    if (const auto asked = list_known(false, seen); !asked) return asked.error();
  } else if (has_qps()) {
    held_back_ = !device_.kernel_guards_queries();
    if (held_back_) return QpDump::failed;
    if (const auto dumped = dump(false, seen); !dumped) return dumped.error();
  }
  return QpDump::errors;
}

Result<QpDump> QpLister::take_inventory() {
  std::set<std::uint32_t> seen;
  const bool unused = !has_qps();
  bool whole = unused;
  if (!unused && dumps_left_ > 0 && may_dump()) {
    const auto steady = dump(true, seen);
    // A QP is hardly skipped by several dumps in a row, but all may have ended at the same place.
    --dumps_left_;
    whole = steady && (*steady || dumps_left_ == 0);
  }
  // What is known and was not dumped is either gone, or was skipped.
  const bool rechecks = device_.known_qps(1).empty() || may_ask_by_number();
  if (const auto asked = rechecks ? list_known(true, seen) : Result<>(); !asked) return asked.error();
  recheck_due_ = false;
  knows_all_ = whole;
  return rechecks ? QpDump::all : QpDump::most;
}

// False if QPs may have been skipped: the kernel resumes a dump by position, which moves when a QP is destroyed.
Result<bool> QpLister::dump(bool all, std::set<std::uint32_t>& seen) {
  has_dumped_ = true;
  const auto count = [&] { return device_.usage().value_or({}).qps; };
  const std::uint64_t expected = count();
  std::size_t listed = 0;
  std::size_t batches = 0;
  const auto done = device_.dump([&](std::span<const rdma_netlink::Qp> batch) {
    for (const rdma_netlink::Qp& qp : batch) seen.insert(qp.number);
    listed += batch.size();
    ++batches;
    take(batch, batch.size(), all);
  });
  if (!done) return Error{"cannot list its QPs: " + done.error().message};
  return batches <= 1 || (listed == expected && count() == expected);
}

// At once, since a job exits soon after its QP fails, and again for the QPs whose events were still on their way.
Result<> QpLister::list_known(bool all, std::set<std::uint32_t>& seen) {
  if (auto asked = ask_for_unseen(all, seen); !asked || !has_qps()) return asked;
  device_.await_kprobes();
  asked_at_ = device_.now();
  return ask_for_unseen(all, seen);
}

Result<> QpLister::ask_for_unseen(bool all, std::set<std::uint32_t>& seen) {
  std::vector<std::uint32_t> numbers;
  for (const auto& [number, remote] : device_.known_qps(SIZE_MAX)) {
    if (seen.insert(number).second) numbers.push_back(number);
  }
  if (numbers.empty() || !may_ask_by_number()) return {};
  for (std::size_t first = 0; first < numbers.size(); first += kBatchSize) {
    const auto batch = std::span(numbers).subspan(first, std::min(kBatchSize, numbers.size() - first));
    const auto answers = device_.ask_for(batch);
    if (!answers) return Error{"cannot read its QPs: " + answers.error().message};
    take(*answers, batch.size(), all);
  }
  return {};
}

void QpLister::take(std::span<const rdma_netlink::Qp> batch, std::size_t asked, bool all) {
  const Nanos time = device_.now();
  for (const rdma_netlink::Qp& qp : batch) {
    if (!is_connected(qp) || (!all && qp.state != IBV_QPS_ERR)) continue;
    const auto [known, added] = owners_.try_emplace(qp.thread);
    if (added && qp.thread != 0) known->second = identify_thread(qp.thread).value_or(ProcessIdentity{qp.thread});
    device_.yield({.time = time,
                   .origin = Origin::netlink,
                   .pid = known->second.pid,
                   .uid = known->second.uid,
                   .process = qp.thread != 0 ? known->second.name : qp.module,
                   .workload = known->second.workload,
                   .payload = QpListed{index_, qp.number, qp.remote, static_cast<QpState>(qp.state)}});
  }
  const Nanos took = time - asked_at_;
  const bool slow = took > WatchedDevice::kSlowAnswer + kSlowQp * static_cast<Nanos>(asked);
  device_.pay(Query::qp, asked, slow ? WatchedDevice::kRestAfterSlowAnswer * took : 0);
  asked_at_ = device_.now();
}

// A QP that netlink lacks may have just been destroyed. It contradicts the kprobes only if they still know it later.
void QpLister::check_kprobes() {
  if ((abilities_ & ability::kQpsWithoutBtf) == 0 || confirmed_ || misread()) return;
  const auto sample = device_.known_qps(kContradictions);
  for (const auto& [number, remote] : std::exchange(doubted_, {})) {
    if (const auto still = sample.find(number); still != sample.end() && still->second == remote) ++contradicted_;
  }
  if (sample.empty() || misread() || !may_ask_by_number()) return;
  std::vector<std::uint32_t> numbers;
  for (const auto& [number, remote] : sample) numbers.push_back(number);
  const auto answers = device_.ask_for(numbers);
  device_.pay(Query::qp, numbers.size(), 0);
  if (!answers) return;
  confirmed_ = std::ranges::any_of(*answers, [&](const auto& qp) { return sample.at(qp.number) == qp.remote; });
  if (!confirmed_) doubted_ = sample;
}

std::string QpLister::limit() const {
  if (misread()) return "netlink does not know the QPs that the kprobes read without BTF, so they are not believed";
  if (following() && knows_all_ && (driver_is_known_ || !held_back_)) return {};
  if (held_back_) return "some QPs are not read, because this kernel lacks the fix for CVE-2026-92512";
  return following() && dumps_left_ == 0 ? "its QPs changed too fast to be listed" : "";
}

}  // namespace cmwatch
