// One rank of a job that Slurm started, on plain verbs. It knows nothing of cmwatch: rank DIRECTORY [KEY=VALUE...].
// The ranks meet through files in DIRECTORY, which all share. In each step a rank sends a message to the next rank, or
// to all, and waits for those that are sent to it.
//   shape=ring|all
//   on_error=abort   as UCX: it also has a QP to itself, and sends a keepalive each second while it waits
//   on_error=wait    as NCCL: it tells its senders when it is ready, and after an error it keeps its QPs
//   wait=block|spin  how it waits for a completion
//   timeout=16 retries=6 rnr_retries=7   of its QPs. Soft-RoCE takes 7 retries to mean for ever
//   bytes=4096 step_ms=200
//   wrong_gid=RANK   that rank uses GID index 0, which is link-local
//   linger_ms=N      on SIGTERM, rank R goes on for R times this long, and exits with 1
//   pause_s=N        every rank sleeps so long after its third step
//   idle_qps=N       the last rank also connects so many QPs to themselves
// After SIGUSR1 to every rank, all exit with 0. After SIGRTMIN a rank posts no more receives, after SIGRTMIN+1 it spins
// for ever, and after SIGRTMIN+2 it writes a file in /tmp/mounted.
#include <infiniband/verbs.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>
#include <vector>

#include "tests/lab/programs/scenario.h"

namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr std::uint32_t kReceiveDepth = 8;
constexpr milliseconds kKeepalive{1000};

std::array<volatile std::sig_atomic_t, NSIG> signalled{};

class Options {
 public:
  Options(int argc, char** argv) {
    for (int i = 2; i < argc; ++i) {
      const std::string word = argv[i];
      const std::string key = word.substr(0, word.find('='));
      CHECK(values_.contains(key) && key != word);
      values_[key] = word.substr(key.size() + 1);
    }
  }
  bool is(const std::string& key, const std::string& value) const { return values_.at(key) == value; }
  int number(const std::string& key) const { return std::stoi(values_.at(key)); }

 private:
  std::map<std::string, std::string> values_{{"shape", "ring"},   {"on_error", "abort"}, {"wait", "block"},
                                             {"timeout", "16"},   {"retries", "6"},      {"rnr_retries", "7"},
                                             {"bytes", "4096"},   {"step_ms", "200"},    {"wrong_gid", "-1"},
                                             {"linger_ms", "-1"}, {"pause_s", "0"},      {"idle_qps", "0"}};
};

int from_slurm(const char* variable) {
  const char* value = std::getenv(variable);
  CHECK(value != nullptr);
  return std::stoi(value);
}

struct Connection {
  ibv_qp* qp = nullptr;
  bool sends = false;
  bool receives = false;
  long sent = 0;
  long received = 0;
  bool is_writing = false;
};

struct Endpoint {
  ibv_gid gid{};
  std::uint32_t qp = 0;
};

class Rank {
 public:
  Rank(std::filesystem::path directory, Options options)
      : directory_(std::move(directory)), options_(std::move(options)), buffer_(options_.number("bytes")) {
    ibv_device** devices = ibv_get_device_list(nullptr);
    CHECK(devices != nullptr && *devices != nullptr);
    context_ = ibv_open_device(*devices);
    CHECK(context_ != nullptr);
    domain_ = ibv_alloc_pd(context_);
    channel_ = ibv_create_comp_channel(context_);
    completions_ = ibv_create_cq(context_, 1024, nullptr, channel_, 0);
    CHECK(domain_ != nullptr && completions_ != nullptr);
    region_ = ibv_reg_mr(domain_, buffer_.data(), buffer_.size(), IBV_ACCESS_LOCAL_WRITE);
    CHECK(region_ != nullptr);
    const auto is_ipv4 = [this] { return gid_.raw[0] == 0 && gid_.raw[10] == 0xff; };
    do {
      CHECK(ibv_query_gid(context_, 1, ++gid_index_, &gid_) == 0);
    } while (options_.number("wrong_gid") != rank_ && !is_ipv4());
  }

  void connect() {
    const bool to_all = options_.is("shape", "all");
    for (int peer = 0; peer < ranks_; ++peer) {
      const bool sends = peer != rank_ && (to_all || peer == (rank_ + 1) % ranks_);
      const bool receives = peer != rank_ && (to_all || rank_ == (peer + 1) % ranks_);
      if (!sends && !receives && !(peer == rank_ && aborts_)) continue;
      const Connection& added = peers_[peer] = {create_qp(), sends, receives};
      publish("qp-" + std::to_string(peer), {gid_, added.qp->qp_num});
    }
    for (auto& [peer, connection] : peers_) {
      for (std::uint32_t i = 0; i < kReceiveDepth; ++i) post_receive(peer);
      connect(connection.qp, await(peer, "qp-" + std::to_string(rank_)));
    }
    for (int i = 0; rank_ == ranks_ - 1 && i < options_.number("idle_qps"); ++i) {
      ibv_qp* idle = create_qp();
      connect(idle, {gid_, idle->qp_num});
    }
    meet("connected");
  }

  void run() {
    for (long step = 1; signalled[SIGUSR1] == 0; ++step) {
      if (step == 4) std::this_thread::sleep_for(std::chrono::seconds(options_.number("pause_s")));
      while (signalled.at(SIGRTMIN + 1) != 0) continue;
      if (signalled.at(SIGRTMIN + 2) != 0) std::ofstream("/tmp/mounted/checkpoint") << step;
      for (const auto& [peer, connection] : peers_) {
        if (connection.receives && !aborts_) post_empty_write(peer);
        if (connection.sends) post(peer, IBV_WR_SEND);
      }
      finish(step);
      if (step == 3) publish("running", {.qp = static_cast<std::uint32_t>(getpid())});
      std::this_thread::sleep_for(milliseconds(options_.number("step_ms")));
      heed_sigterm();
    }
    meet("done");
  }

 private:
  std::filesystem::path file_of(int rank, const std::string& what) const {
    return directory_ / (std::to_string(rank) + "." + what);
  }

  void publish(const std::string& what, const Endpoint& endpoint = {}) const {
    std::ofstream(file_of(rank_, "draft"))
        << endpoint.qp << ' ' << endpoint.gid.global.subnet_prefix << ' ' << endpoint.gid.global.interface_id << '\n';
    std::filesystem::rename(file_of(rank_, "draft"), file_of(rank_, what));
  }

  Endpoint await(int rank, const std::string& what) const {
    Endpoint theirs;
    while (!(std::ifstream(file_of(rank, what)) >> theirs.qp >> theirs.gid.global.subnet_prefix >>
             theirs.gid.global.interface_id))
      std::this_thread::sleep_for(milliseconds(50));
    return theirs;
  }

  void meet(const std::string& what) const {
    publish(what);
    for (int rank = 0; rank < ranks_; ++rank) await(rank, what);
  }

  void move(ibv_qp* qp, ibv_qp_state state, ibv_qp_attr attributes, int mask) const {
    attributes.qp_state = state;
    const int error = ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask);
    if (error == 0) return;
    scenario::say("rank " + std::to_string(rank_) + " cannot connect: error " + std::to_string(error));
    if (aborts_) std::abort();
    std::_Exit(1);
  }

  ibv_qp* create_qp() const {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_;
    wanted.cap = {
        .max_send_wr = 4, .max_recv_wr = kReceiveDepth, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 0};
    wanted.qp_type = IBV_QPT_RC;
    ibv_qp* qp = ibv_create_qp(domain_, &wanted);
    CHECK(qp != nullptr);
    ibv_qp_attr init{};
    init.port_num = 1;
    init.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    move(qp, IBV_QPS_INIT, init, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    return qp;
  }

  void connect(ibv_qp* qp, const Endpoint& theirs) const {
    ibv_qp_attr wanted{};
    wanted.path_mtu = IBV_MTU_1024;
    wanted.dest_qp_num = theirs.qp;
    wanted.min_rnr_timer = 28;  // 164 ms
    wanted.ah_attr.is_global = wanted.ah_attr.port_num = wanted.ah_attr.grh.hop_limit = 1;
    wanted.ah_attr.grh.sgid_index = static_cast<std::uint8_t>(gid_index_);
    wanted.ah_attr.grh.dgid = theirs.gid;
    move(qp, IBV_QPS_RTR, wanted,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER);
    wanted.timeout = static_cast<std::uint8_t>(options_.number("timeout"));
    wanted.retry_cnt = static_cast<std::uint8_t>(options_.number("retries"));
    wanted.rnr_retry = static_cast<std::uint8_t>(options_.number("rnr_retries"));
    move(qp, IBV_QPS_RTS, wanted,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  ibv_sge whole_buffer() const {
    return {reinterpret_cast<std::uintptr_t>(region_->addr), static_cast<std::uint32_t>(region_->length),
            region_->lkey};
  }

  void post_receive(int peer) {
    ibv_sge memory = whole_buffer();
    ibv_recv_wr request{static_cast<std::uint64_t>(peer), nullptr, &memory, 1};
    ibv_recv_wr* refused = nullptr;
    CHECK(ibv_post_recv(peers_.at(peer).qp, &request, &refused) == 0 || has_failed_);
  }

  void post(int peer, ibv_wr_opcode opcode) {
    ibv_sge memory = whole_buffer();
    ibv_send_wr request{};
    request.wr_id = static_cast<std::uint64_t>(peer);
    request.opcode = opcode;
    request.sg_list = &memory;
    request.num_sge = opcode == IBV_WR_SEND ? 1 : 0;
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    // A QP that has just failed refuses it, and its completion then tells why.
    static_cast<void>(ibv_post_send(peers_.at(peer).qp, &request, &refused));
  }

  void post_empty_write(int peer) {
    if (!std::exchange(peers_.at(peer).is_writing, true)) post(peer, IBV_WR_RDMA_WRITE);
  }

  void take(const ibv_wc& done) {
    const int peer = static_cast<int>(done.wr_id);
    Connection& connection = peers_.at(peer);
    if (done.status != IBV_WC_SUCCESS) {
      if (done.status == IBV_WC_WR_FLUSH_ERR) return;
      scenario::say("rank " + std::to_string(rank_) + " lost rank " + std::to_string(peer) + ": status " +
                    std::to_string(done.status));
      if (aborts_) std::abort();
      has_failed_ = true;
    } else if (done.opcode == IBV_WC_RECV) {
      ++connection.received;
      if (signalled.at(SIGRTMIN) == 0) post_receive(peer);
    } else if (done.opcode == IBV_WC_SEND) {
      ++connection.sent;
    } else {
      connection.is_writing = false;
    }
  }

  bool take_completion() {
    ibv_wc done{};
    if (ibv_poll_cq(completions_, 1, &done) != 1) return false;
    take(done);
    return true;
  }

  void block() {
    CHECK(ibv_req_notify_cq(completions_, 0) == 0);
    if (take_completion()) return;
    pollfd channel{channel_->fd, POLLIN, 0};
    const bool has_timer = aborts_ || signalled[SIGTERM] != 0;
    if (poll(&channel, 1, has_timer ? 250 : -1) != 1) return;
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    if (ibv_get_cq_event(channel_, &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
  }

  void finish(long step) {
    const auto is_behind = [&](const auto& each) {
      const Connection& connection = each.second;
      return (connection.sends && connection.sent < step) || (connection.receives && connection.received < step);
    };
    auto keepalive = Clock::now() + kKeepalive;
    while (signalled[SIGUSR1] == 0 && (has_failed_ || std::ranges::any_of(peers_, is_behind))) {
      if (!take_completion() && options_.is("wait", "block")) block();
      heed_sigterm();
      if (!aborts_ || Clock::now() < keepalive) continue;
      keepalive += kKeepalive;
      for (const auto& [peer, connection] : peers_) post_empty_write(peer);
    }
  }

  void heed_sigterm() {
    if (signalled[SIGTERM] == 0) return;
    leaves_at_ = std::min(leaves_at_, Clock::now() + rank_ * milliseconds(options_.number("linger_ms")));
    if (Clock::now() >= leaves_at_) std::_Exit(1);
  }

  const std::filesystem::path directory_;
  const Options options_;
  const int rank_ = from_slurm("SLURM_PROCID");
  const int ranks_ = from_slurm("SLURM_NTASKS");
  const bool aborts_ = options_.is("on_error", "abort");
  std::vector<char> buffer_;
  ibv_context* context_ = nullptr;
  ibv_pd* domain_ = nullptr;
  ibv_comp_channel* channel_ = nullptr;
  ibv_cq* completions_ = nullptr;
  ibv_mr* region_ = nullptr;
  int gid_index_ = -1;
  ibv_gid gid_{};
  std::map<int, Connection> peers_;
  bool has_failed_ = false;
  Clock::time_point leaves_at_ = Clock::time_point::max();
};

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc >= 2);
  const Options options(argc, argv);
  const auto note = [](int signal) { signalled.at(signal) = 1; };
  for (const int signal : {SIGUSR1, SIGRTMIN, SIGRTMIN + 1, SIGRTMIN + 2}) std::signal(signal, note);
  if (options.number("linger_ms") >= 0) std::signal(SIGTERM, note);
  Rank rank(argv[1], options);
  rank.connect();
  rank.run();
}
