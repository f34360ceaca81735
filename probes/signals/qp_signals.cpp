// The signals that follow every connected QP. Offsets in braces come from BTF.
#include <endian.h>

#include <bit>

#include "probes/signals/kprobe_arguments.h"
#include "probes/signals/signal.h"

namespace cmwatch::signals {
namespace {

// The verbs ABI fixes these.
constexpr int kReliable = 2;
constexpr int kUnreliable = 3;
constexpr std::uint32_t kSetsState = 1U << 0U;
constexpr std::uint32_t kSetsPath = 1U << 7U;
constexpr std::uint32_t kSetsRetries = 3U << 9U;  // the timeout and the count
constexpr std::uint32_t kSetsRemote = 1U << 20U;
constexpr std::uint32_t kHasGid = 1;

using Gid = std::array<std::uint8_t, 16>;

// A fetch of 64 bits costs what one of 8 does, so a GID comes in two halves.
[[gnu::always_inline]] inline Gid gid_of(const Fields& fields, std::string_view first, std::string_view second) {
  return std::bit_cast<Gid>(std::array{fields.uint64({first}), fields.uint64({second})});
}

SocketAddress lid_address(std::uint32_t lid) { return SocketAddress::of_label("lid-" + std::to_string(lid)); }

std::uint16_t mtu_in_bytes(std::uint32_t code) { return code >= 1 && code <= 5 ? 128U << code : 0; }

bool has_btf(const Fields& fields) { return fields.uint64({.name = "self", .optional = true}) == 0; }

struct WhichQp {
  std::uint32_t device_index = 0;  // without BTF, the probe finds it by the device's address
  std::uint32_t number = 0;
  bool connected = false;
};

WhichQp which_qp(const Fields& fields, Hit& hit) {
  const auto connects = [](int type) { return type == kReliable || type == kUnreliable; };
  if (has_btf(fields)) return {fields.uint32({"device"}), fields.uint32({"qp"}), connects(fields.int32({"type"}))};
  const auto head = read_qp_head(fields);
  hit.misread = !head;
  if (!head) return {};
  hit.device_address = head->device_address;
  return {0, head->number, connects(head->type)};
}

struct AddressVector {
  std::uint8_t port = 0;
  std::uint32_t flags = 0;
  std::uint32_t lid = 0;
  bool has_8_bit_port = false;
};

// The end of struct rdma_ah_attr has two layouts, since its port grew from 8 bits to 32 in Linux 5.13. The member
// `type`, which is 1 to 3, tells them apart.
std::optional<AddressVector> address_vector(const Fields& fields) {
  if (has_btf(fields))
    return AddressVector{static_cast<std::uint8_t>(fields.uint32({"port"})), fields.uint32({"flags"}),
                         fields.uint32({"lid"})};
  const std::uint64_t first = fields.uint64({"ah96"});
  const std::uint64_t second = fields.uint64({"ah104"});
  const auto is_type = [](std::uint64_t value) { return value >= 1 && value <= 3; };
  const auto byte = [](std::uint64_t word, unsigned index) { return static_cast<std::uint8_t>(word >> 8 * index); };
  if (is_type(second >> 32U) && byte(second, 0) <= kHasGid)
    return AddressVector{byte(first, 4), byte(second, 0), fields.uint32({"lid"})};
  if (is_type(first >> 32U))
    return AddressVector{byte(first, 2), byte(first, 3), static_cast<std::uint16_t>(second), true};
  return std::nullopt;
}

void read_path(const Fields& fields, Hit& hit) {
  hit.setup.mtu = mtu_in_bytes(fields.uint32({"mtu"}));
  const auto vector = address_vector(fields);
  if (!vector) return;
  hit.has_8_bit_ports = vector->has_8_bit_port;
  if ((vector->flags & kHasGid) == 0) {
    hit.event.destination = lid_address(vector->lid);
    return;
  }
  hit.event.destination = SocketAddress::of_gid(gid_of(fields, "peer0", "peer1"));
  hit.setup.gid_index = static_cast<std::uint8_t>(fields.uint32({"index"}));
  hit.port = vector->port;
}

// The members `timeout` and `retry_cnt` are neighbours, so one fetch has both. Adapters take 5 and 3 bits of them.
QpSetup retries_in(std::uint32_t pair) { return {.ack_timeout = pair & 31U, .retry_count = pair >> 8U & 7U}; }

// Even a call of no interest yields an event, or its failure would be laid on the thread's call before it.
void qp_moved(const Fields& fields, Hit& hit) {
  const std::uint32_t mask = fields.uint32({"mask"});
  const WhichQp qp = which_qp(fields, hit);
  QpMoved move{.device_index = qp.device_index, .qp = qp.number};
  if (qp.connected && (mask & kSetsState) != 0) move.to = fields.enumerator<QpState>({"state"});
  if (move.to == QpState::rtr && (mask & kSetsRemote) != 0 && (mask & kSetsPath) != 0) {
    move.remote = fields.uint32({"remote"});
    read_path(fields, hit);
  }
  if (move.to == QpState::rts && (mask & kSetsRetries) == kSetsRetries) {
    hit.setup = retries_in(fields.uint32({"retries"}));
    if (!has_btf(fields)) hit.setup_with_8_bit_ports = retries_in(fields.uint32({"retries8"}));
  }
  // A fetch through a null pointer leaves its field as it was.
  if (move.to == QpState::rts && fields.uint64({.name = "bound", .optional = true}) != 0)
    hit.event.source = SocketAddress::of_gid(gid_of(fields, "own0", "own1"));
  hit.anonymous = fields.uint64({"user"}) == 0 || !move.to || is_closing(*move.to);
  hit.event.payload = move;
}

void qp_move_failed(const Fields& fields, Hit& hit) { hit.event.payload = QpMoved{.error = -fields.int32({"error"})}; }

void qp_destroyed(const Fields& fields, Hit& hit) {
  const WhichQp qp = which_qp(fields, hit);
  hit.event.payload = QpDestroyed{qp.device_index, qp.number};
  hit.wanted = qp.connected;
  hit.misread = false;  // a shared XRC QP is not its own real_qp
}

// From include/linux/mlx5/mlx5_ifc.h. A command is big-endian.
constexpr std::uint32_t kDestroyQp = 0x501;

std::optional<QpState> state_after(std::uint32_t opcode) {
  switch (opcode) {
    case 0x503:
      return QpState::rtr;
    case 0x504:
      return QpState::rts;
    case 0x507:
      return QpState::err;
    case 0x50a:
      return QpState::reset;
    default:
      return std::nullopt;
  }
}

void firmware_command(const Fields& fields, Hit& hit) {
  constexpr std::uint32_t kNumber = 0xffffff;
  const auto word = [&](std::string_view name) { return be32toh(fields.uint32({name})); };
  const std::uint32_t opcode = be16toh(static_cast<std::uint16_t>(fields.uint32({"opcode"})));
  QpMoved move{.qp = word("qp") & kNumber, .to = state_after(opcode)};
  hit.bus_address = fields.text({"bus"});
  hit.setup.devx = true;
  hit.anonymous = move.to != QpState::rtr;
  hit.wanted = fields.uint32({"context"}) != 0 && (move.to || opcode == kDestroyQp);  // context 0 is the kernel's
  if (opcode == kDestroyQp) {
    hit.event.payload = QpDestroyed{.qp = move.qp, .devx = true};
    return;
  }
  if (move.to == QpState::rtr) {
    move.remote = word("remote") & kNumber;
    hit.wanted = hit.wanted && move.remote != 0;  // UD and DC have no fixed peer
    hit.setup.mtu = mtu_in_bytes(word("mtu") >> 29U);
    const Gid peer = gid_of(fields, "peer0", "peer1");
    hit.event.destination = peer == Gid{} ? lid_address(word("lid") & 0xffffU) : SocketAddress::of_gid(peer);
    if (peer != Gid{}) hit.setup.gid_index = static_cast<std::uint8_t>(word("index") >> 16U);
    hit.port = static_cast<std::uint8_t>(word("port") >> 16U);
  } else if (move.to == QpState::rts) {
    hit.setup.ack_timeout = word("index") >> 27U;
    hit.setup.retry_count = word("retries") >> 16U & 7U;
  }
  hit.event.payload = move;
}

void firmware_refused(const Fields& fields, Hit& hit) {
  const QpMoved move{.to = state_after(fields.uint32({"opcode"})), .error = -fields.int32({"err"})};
  hit.wanted = move.to && move.error > 0;
  hit.setup.devx = true;
  hit.event.payload = move;
}

std::string which_by_btf() {
  const std::string qp = "(" + argument(1) + ")";
  return "device=+{ib_device.index}(+{ib_qp.device}" + qp + "):u32 qp=+{ib_qp.qp_num}" + qp +
         ":u32 type=+{ib_qp.qp_type}" + qp + ":u32";
}

std::string call_arguments() { return " mask=" + argument(3) + ":u32 user=" + argument(4) + ":x64"; }

std::string move_by_btf() {
  const auto attribute = [](const std::string& name, const std::string& member, const std::string& type) {
    return " " + name + "=+{ib_qp_attr." + member + "}(" + argument(2) + "):" + type;
  };
  const std::string own_gid = "+{ib_qp.av_sgid_attr}(" + argument(1) + ")";
  return which_by_btf() + call_arguments() + attribute("state", "qp_state", "u32") +
         attribute("mtu", "path_mtu", "u32") + attribute("remote", "dest_qp_num", "u32") +
         attribute("retries", "timeout", "x16") + attribute("flags", "ah_attr.ah_flags", "u8") +
         attribute("port", "ah_attr.port_num", "u8") + attribute("lid", "ah_attr.ib.dlid", "u16") +
         attribute("index", "ah_attr.grh.sgid_index", "u8") +
         attribute("peer0", "ah_attr.grh.dgid.global.subnet_prefix", "x64") +
         attribute("peer1", "ah_attr.grh.dgid.global.interface_id", "x64") + " bound=" + own_gid +
         ":x64 own0=+{ib_gid_attr.gid.global.subnet_prefix}(" + own_gid +
         "):x64 own1=+{ib_gid_attr.gid.global.interface_id}(" + own_gid + "):x64";
}

std::string in_second_argument(const std::string& name, std::size_t offset, const std::string& type) {
  return " " + name + "=" + at(offset, argument(2)) + ":" + type;
}

// These offsets of struct ib_qp_attr are the same in Linux 5.10 to 7.3, RHEL 8 and 9, and OFED 5.8 to 25.10.
std::string move_without_btf() {
  const auto& field = in_second_argument;
  return fetch_qp_head(argument(1)) + call_arguments() + field("state", 0, "u32") + field("mtu", 8, "u32") +
         field("remote", 28, "u32") + field("peer0", 72, "x64") + field("peer1", 80, "x64") + field("index", 92, "u8") +
         field("ah96", 96, "x64") + field("ah104", 104, "x64") + field("lid", 112, "u16") +
         field("retries8", 170, "x16") + field("retries", 192, "x16");
}

// struct mlx5_core_dev begins with a pointer to its struct device, and that with its name.
Signal firmware_kprobe(const char* name, const char* function, const std::string& device, std::int64_t ability) {
  const auto& field = in_second_argument;
  return {.module = "mlx5_core",
          .name = name,
          .read = firmware_command,
          .optional = true,
          .names_thread = true,
          .ability = ability,
          .filter =
              "context != 0 && (opcode == 0x105 || opcode == 0x305 || opcode == 0x405 || opcode == 0x705 || "
              "opcode == 0xa05)",
          .function = function,
          .arguments = {"bus=" + at(0, at(0, at(0, device))) + ":string" + field("opcode", 0, "x16") +
                        field("context", 2, "x16") + field("qp", 8, "x32") + field("mtu", 32, "x32") +
                        field("remote", 44, "x32") + field("lid", 52, "x32") + field("index", 56, "x32") +
                        field("peer0", 64, "x64") + field("peer1", 72, "x64") + field("port", 84, "x32") +
                        field("retries", 136, "x32")}};
}

}  // namespace

std::span<const Signal> qp_kprobes() {
  static const std::vector<Signal> signals{
      {.module = "ib_core",
       .name = "cmwatch_qp_destroy",
       .read = qp_destroyed,
       .ability = ability::kQpDestroys,
       .filter = "type == 2 || type == 3",
       .function = "ib_destroy_qp_user",
       .arguments = {which_by_btf(), fetch_qp_head(argument(1))}},
      // A move waits for a second if its peer does not resolve, and a job has a thread for each rank.
      {.module = "ib_core",
       .name = "cmwatch_qp_modified",
       .read = qp_move_failed,
       .ability = ability::kQpResults,
       .filter = "error != 0",
       .probe_type = "r1024",
       .function = "_ib_modify_qp",
       .arguments = {"error=$retval:s32"}},
      {.module = "ib_core",
       .name = "cmwatch_qp_modify",
       .read = qp_moved,
       .names_thread = true,
       .ability = ability::kQpMoves,
       .function = "_ib_modify_qp",
       .arguments = {move_by_btf(), move_without_btf()},
       .reads_null = true},
  };
  return signals;
}

// Destroys go through mlx5_cmd_exec, which may have mlx5_cmd_do inlined. Before Linux 5.18 all commands do.
std::span<const Signal> devx_signals() {
  static const std::vector<Signal> signals{
      firmware_kprobe("cmwatch_mlx5_do", "mlx5_cmd_do", argument(1), ability::kDevxQps),
      firmware_kprobe("cmwatch_mlx5_exec", "mlx5_cmd_exec", argument(1), ability::kDevxQps),
      // From OFED 25.01, for the QPs of a file that is closed. struct mlx5_async_ctx begins with the device.
      firmware_kprobe("cmwatch_mlx5_async", "mlx5_cmd_exec_cb", at(0, argument(1)), 0),
      {.module = "mlx5_core",
       .system = "mlx5",
       .name = "mlx5_cmd",
       .read = firmware_refused,
       .optional = true,
       .filter = "opcode == 0x503 || opcode == 0x504"},
  };
  return signals;
}

}  // namespace cmwatch::signals
