#include "probes/kernel/rdma_netlink.h"

#include <libmnl/libmnl.h>
#include <rdma/rdma_netlink.h>
#include <sys/time.h>

#include <array>
#include <cstring>
#include <functional>
#include <mutex>

#include "probes/common/handle.h"
#include "probes/events/text.h"
#include "probes/kernel/kernel_symbols.h"

namespace cmwatch::rdma_netlink {
namespace {

constexpr timeval kReceiveTimeout{.tv_sec = 2, .tv_usec = 0};
constexpr std::size_t kReceiveSize = std::size_t{32} * 1024;
constexpr std::uint32_t kFirstMulticastLid = 0xc000;  // a port that has no LID yet may show 0xffff

// A view of a run of attributes: a message's payload, or a nested attribute's.
class Attributes {
 public:
  explicit Attributes(std::string_view bytes) : bytes_(bytes) {}

  std::string_view bytes(int type) const {
    const auto payloads = every(type);
    return payloads.empty() ? std::string_view{} : payloads.front().bytes_;
  }
  std::vector<Attributes> rows(int table, int entry) const { return Attributes(bytes(table)).every(entry); }
  std::string text(int type) const {
    auto payload = bytes(type);
    return std::string(take_until(payload, '\0'));
  }
  template <typename Number = std::uint32_t>
  std::optional<Number> number(int type) const {
    const auto payload = bytes(type);
    if (payload.size() != sizeof(Number)) return std::nullopt;
    Number value{};
    std::memcpy(&value, payload.data(), sizeof value);
    return value;
  }

 private:
  std::vector<Attributes> every(int type) const {
    std::vector<Attributes> payloads;
    const char* const end = bytes_.data() + bytes_.size();
    for (const auto* attribute = reinterpret_cast<const nlattr*>(bytes_.data());
         mnl_attr_ok(attribute, static_cast<int>(end - reinterpret_cast<const char*>(attribute)));
         attribute = mnl_attr_next(attribute)) {
      if (mnl_attr_get_type(attribute) != type) continue;
      payloads.emplace_back(std::string_view(static_cast<const char*>(mnl_attr_get_payload(attribute)),
                                             mnl_attr_get_payload_len(attribute)));
    }
    return payloads;
  }

  std::string_view bytes_;
};

using Visitor = std::function<void(const Attributes&)>;

// Open only for a moment, because it holds ib_core in the kernel.
using Socket = Handle<mnl_socket, mnl_socket_close>;

Socket open_socket() {
  Socket socket(mnl_socket_open2(NETLINK_RDMA, SOCK_CLOEXEC));
  const bool ready = socket && mnl_socket_bind(socket.get(), 0, MNL_SOCKET_AUTOPID) == 0 &&
                     ::setsockopt(mnl_socket_get_fd(socket.get()), SOL_SOCKET, SO_RCVTIMEO, &kReceiveTimeout,
                                  sizeof kReceiveTimeout) == 0;
  return ready ? std::move(socket) : Socket();
}

Result<> ask(int command, std::uint16_t flags, std::optional<std::uint32_t> device, std::optional<std::uint32_t> port,
             const Visitor& visit, std::optional<std::uint32_t> qp = {}, const Socket& socket = open_socket()) {
  if (!socket) return errno_error("cannot open RDMA netlink");
  alignas(nlmsghdr) std::array<char, kReceiveSize> buffer;
  nlmsghdr* request = mnl_nlmsg_put_header(buffer.data());
  request->nlmsg_type = static_cast<std::uint16_t>(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command));
  request->nlmsg_flags = NLM_F_REQUEST | flags;
  if (device) mnl_attr_put_u32(request, RDMA_NLDEV_ATTR_DEV_INDEX, *device);
  if (port) mnl_attr_put_u32(request, RDMA_NLDEV_ATTR_PORT_INDEX, *port);
  if (qp) mnl_attr_put_u32(request, RDMA_NLDEV_ATTR_RES_LQPN, *qp);
  if (mnl_socket_sendto(socket.get(), request, request->nlmsg_len) < 0) return errno_error("cannot ask RDMA netlink");

  while (true) {
    auto left = static_cast<int>(mnl_socket_recvfrom(socket.get(), buffer.data(), buffer.size()));
    if (left < 0 && errno == EINTR) continue;
    if (left <= 0) return errno_error("no answer from RDMA netlink", errno == EAGAIN ? ETIMEDOUT : errno);
    for (const auto* message = reinterpret_cast<const nlmsghdr*>(buffer.data()); mnl_nlmsg_ok(message, left);
         message = mnl_nlmsg_next(message, &left)) {
      const std::string_view payload(static_cast<const char*>(mnl_nlmsg_get_payload(message)),
                                     mnl_nlmsg_get_payload_len(message));
      if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR) {
        int status = 0;
        if (payload.size() >= sizeof status) std::memcpy(&status, payload.data(), sizeof status);
        return status < 0 ? Result<>(errno_error("RDMA netlink refused a request", -status)) : Result<>();
      }
      visit(Attributes(payload));
    }
  }
}

// What `add` makes of the answer's messages, starting from an empty value.
template <typename Value, typename Add>
Result<Value> gather(int command, std::uint16_t flags, std::optional<std::uint32_t> device, Add add,
                     std::optional<std::uint32_t> port = {}) {
  Value value{};
  const auto done = ask(command, flags, device, port, [&](const Attributes& message) { add(value, message); });
  if (!done) return done.error();
  return value;
}

Qp qp_in(const Attributes& qp) {
  return {.number = qp.number(RDMA_NLDEV_ATTR_RES_LQPN).value_or(0),
          .remote = qp.number(RDMA_NLDEV_ATTR_RES_RQPN).value_or(0),
          .type = qp.number<std::uint8_t>(RDMA_NLDEV_ATTR_RES_TYPE).value_or(0),
          .state = qp.number<std::uint8_t>(RDMA_NLDEV_ATTR_RES_STATE).value_or(0),
          .thread = qp.number(RDMA_NLDEV_ATTR_RES_PID).value_or(0),
          .module = qp.text(RDMA_NLDEV_ATTR_RES_KERN_NAME),
          .send_psn = qp.number(RDMA_NLDEV_ATTR_RES_SQ_PSN).value_or(0),
          .receive_psn = qp.number(RDMA_NLDEV_ATTR_RES_RQ_PSN).value_or(0)};
}

}  // namespace

Result<bool> devices_are_exclusive() {
  return gather<bool>(RDMA_NLDEV_CMD_SYS_GET, NLM_F_ACK, std::nullopt, [](bool& exclusive, const Attributes& answer) {
    exclusive = answer.number<std::uint8_t>(RDMA_NLDEV_SYS_ATTR_NETNS_MODE) == 0;
  });
}

Result<std::vector<Port>> ports(std::uint32_t device) {
  const auto add = [](std::vector<Port>& listed, const Attributes& port) {
    const std::uint32_t lid = port.number(RDMA_NLDEV_ATTR_LID).value_or(0);
    if (const auto state = port.number<std::uint8_t>(RDMA_NLDEV_ATTR_PORT_STATE))
      listed.push_back({port.number(RDMA_NLDEV_ATTR_PORT_INDEX).value_or(0), *state,
                        port.text(RDMA_NLDEV_ATTR_NDEV_NAME),
                        static_cast<std::uint16_t>(lid < kFirstMulticastLid ? lid : 0)});
  };
  return gather<std::vector<Port>>(RDMA_NLDEV_CMD_PORT_GET, NLM_F_DUMP, device, add);
}

Result<std::map<std::uint32_t, std::string>> devices() {
  const auto add = [](auto& names, const Attributes& device) {
    if (const auto index = device.number(RDMA_NLDEV_ATTR_DEV_INDEX)) {
      names[*index] = device.text(RDMA_NLDEV_ATTR_DEV_NAME);
    }
  };
  return gather<std::map<std::uint32_t, std::string>>(RDMA_NLDEV_CMD_GET, NLM_F_DUMP, std::nullopt, add);
}

Result<std::vector<CmId>> cm_ids(std::uint32_t device) {
  const auto add = [](std::vector<CmId>& ids, const Attributes& message) {
    for (const Attributes& id : message.rows(RDMA_NLDEV_ATTR_RES_CM_ID, RDMA_NLDEV_ATTR_RES_CM_ID_ENTRY)) {
      ids.push_back({.number = id.number(RDMA_NLDEV_ATTR_RES_CM_IDN).value_or(0),
                     .port_space = id.number(RDMA_NLDEV_ATTR_RES_PS).value_or(0),
                     .state = id.number<std::uint8_t>(RDMA_NLDEV_ATTR_RES_STATE).value_or(0),
                     .qp = id.number(RDMA_NLDEV_ATTR_RES_LQPN),
                     .thread = id.number(RDMA_NLDEV_ATTR_RES_PID).value_or(0),
                     .module = id.text(RDMA_NLDEV_ATTR_RES_KERN_NAME),
                     .source = SocketAddress::of_sockaddr(id.bytes(RDMA_NLDEV_ATTR_RES_SRC_ADDR)),
                     .destination = SocketAddress::of_sockaddr(id.bytes(RDMA_NLDEV_ATTR_RES_DST_ADDR))});
    }
  };
  return gather<std::vector<CmId>>(RDMA_NLDEV_CMD_RES_CM_ID_GET, NLM_F_DUMP, device, add);
}

Result<DeviceInfo> device_info(std::uint32_t device) {
  return gather<DeviceInfo>(RDMA_NLDEV_CMD_GET, NLM_F_ACK, device, [](DeviceInfo& info, const Attributes& answer) {
    info = {answer.number(RDMA_NLDEV_ATTR_PORT_INDEX).value_or(0), answer.text(RDMA_NLDEV_ATTR_DEV_PROTOCOL) == "iw"};
  });
}

Result<Usage> usage(std::uint32_t device) {
  return gather<Usage>(RDMA_NLDEV_CMD_RES_GET, NLM_F_ACK, device, [](Usage& used, const Attributes& answer) {
    for (const Attributes& kind : answer.rows(RDMA_NLDEV_ATTR_RES_SUMMARY, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY)) {
      const std::string name = kind.text(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME);
      const auto count = kind.number<std::uint64_t>(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR).value_or(0);
      if (name == "qp") used.qps = count;
      if (name == "ctx" || name == "cm_id") used.users += count;
      if (name == "mr") used.memory_regions = count;
    }
  });
}

Result<std::map<std::string, std::uint64_t, std::less<>>> port_counters(std::uint32_t device, std::uint32_t port) {
  using Counters = std::map<std::string, std::uint64_t, std::less<>>;
  const auto add = [](Counters& counters, const Attributes& answer) {
    for (const auto& counter : answer.rows(RDMA_NLDEV_ATTR_STAT_HWCOUNTERS, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY)) {
      counters[counter.text(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME)] =
          counter.number<std::uint64_t>(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE).value_or(0);
    }
  };
  return gather<Counters>(RDMA_NLDEV_CMD_STAT_GET, NLM_F_ACK, device, add, port);
}

Result<> qps(std::uint32_t device, const std::function<void(std::span<const Qp>)>& batch) {
  std::vector<Qp> listed;
  return ask(RDMA_NLDEV_CMD_RES_QP_GET, NLM_F_DUMP, device, std::nullopt, [&](const Attributes& message) {
    listed.clear();
    for (const Attributes& qp : message.rows(RDMA_NLDEV_ATTR_RES_QP, RDMA_NLDEV_ATTR_RES_QP_ENTRY))
      listed.push_back(qp_in(qp));
    batch(listed);
  });
}

Result<std::vector<Qp>> qps_by_number(std::uint32_t device, std::uint32_t ports,
                                      std::span<const std::uint32_t> numbers) {
  const Socket socket = open_socket();
  std::vector<Qp> listed;
  const Visitor add = [&](const Attributes& qp) { listed.push_back(qp_in(qp)); };
  for (const std::uint32_t number : numbers) {
    for (std::uint32_t port = 1; port <= ports && number >> 24U == 0; ++port) {
      const auto asked = ask(RDMA_NLDEV_CMD_RES_QP_GET, NLM_F_ACK, device, port, add, number, socket);
      // EAGAIN: it is on another port. The firmware answers EINVAL for a QP that is being destroyed.
      if (asked || asked.error().code == ENOENT || asked.error().code == EINVAL) break;
      if (asked.error().code != EAGAIN) return asked.error();
    }
  }
  return listed;
}

bool kernel_guards_qp_queries() {
  static std::mutex mutex;
  static std::optional<std::pair<std::uint64_t, bool>> known;
  const std::lock_guard lock(mutex);
  const std::uint64_t generation = kernel::module_generation("ib_core");
  if (!known || known->first != generation)
    known = {generation, kernel::kernel_has_function("rdma_restrack_begin_del")};
  return known->second;
}

}  // namespace cmwatch::rdma_netlink
