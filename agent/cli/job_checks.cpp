#include <fcntl.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/resource.h>

#include <algorithm>
#include <map>
#include <set>

#include "agent/cli/checklist.h"
#include "probes/common/files.h"
#include "probes/common/gid_table.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr const char* kDevices = "/sys/class/infiniband/";
// Below this, one rank of NCCL or UCX with its default buffers fails.
constexpr rlim_t kLockedForAJob = rlim_t{1} << 30U;

// Root may be asking only for the agent, which needs none of this.
void report_lack(Checklist& report, std::string_view subject, std::string detail, std::string remedy) {
  (report.*(::geteuid() == 0 ? &Checklist::warn : &Checklist::fail))(subject, std::move(detail), std::move(remedy));
}

bool check_device_files(Checklist& report) {
  std::vector<std::string> usable;
  std::string problem = "there is none in /dev/infiniband";
  for (const std::string& file : list_directory("/dev/infiniband")) {
    if (!file.starts_with("uverbs")) continue;
    const std::string path = "/dev/infiniband/" + file;
    // A container's device rules refuse only the open itself.
    if (UniqueFd(::open(path.c_str(), O_RDWR | O_CLOEXEC))) {
      usable.push_back(file);
    } else {
      problem = errno_error(path).message;
    }
  }
  if (usable.empty()) {
    report_lack(report, "device files", problem,
                "`modprobe ib_uverbs` on the host, and give a container /dev/infiniband (`--device`, or the RDMA "
                "device plugin)");
  } else {
    report.ok("device files", fmt::format("{}", fmt::join(usable, ", ")));
  }
  return !usable.empty();
}

void check_providers(Checklist& report) {
  int count = 0;
  const Handle<ibv_device*, ibv_free_device_list> devices(ibv_get_device_list(&count));
  if (devices && count > 0)
    return report.ok("provider library", "libibverbs lists " + counted(static_cast<std::uint64_t>(count), "device"));
  report_lack(report, "provider library", "libibverbs has no provider for any device",
              "install ibverbs-providers or libibverbs, or the vendor's OFED, where the job runs");
}

void check_locked_memory(Checklist& report) {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::string size =
      limit.rlim_cur == RLIM_INFINITY ? "unlimited" : format_size(static_cast<std::int64_t>(limit.rlim_cur));
  if (limit.rlim_cur >= kLockedForAJob) return report.ok("locked memory", size);
  const char* remedy =
      "set memlock to unlimited in limits.conf, LimitMEMLOCK=infinity for slurmd, or `--ulimit memlock=-1` for a "
      "container";
  // Small programs work with the kernel's default of 8 MiB.
  if (limit.rlim_cur < (rlim_t{8} << 20U))
    return report_lack(report, "locked memory", "`ulimit -l` is " + size, remedy);
  report.warn("locked memory", "`ulimit -l` is " + size + ", which is too little for most jobs", remedy);
}

// Returns the interfaces that RoCE uses.
std::set<std::string> check_gids(Checklist& report) {
  std::set<std::string> interfaces;
  std::vector<std::string> usable;
  bool has_roce = false;
  for (const std::string& device : list_directory(kDevices)) {
    const std::string ports = kDevices + device + "/ports/";
    for (const std::string& port : list_directory(ports)) {
      const std::string directory = ports + port;
      // An iWARP device is node type 4.
      has_roce = has_roce || (read_line(directory + "/link_layer") == "Ethernet" &&
                              !read_line(kDevices + device + "/node_type").starts_with('4'));
      for (const GidEntry& gid : read_gid_table(directory)) {
        const bool is_here = !gid.interface.empty() && if_nametoindex(gid.interface.c_str()) != 0;
        if (gid.type != "v2" || gid.address.starts_with("fe80:") || !is_here) continue;
        usable.push_back(fmt::format("{} index {} ({})", device, gid.index, gid.address));
        interfaces.insert(gid.interface);
      }
    }
  }
  if (!usable.empty()) report.ok("RoCE v2 GIDs", fmt::format("{}", fmt::join(usable, ", ")));
  if (usable.empty() && has_roce) {
    report_lack(
        report, "RoCE v2 GIDs", "none in this network namespace can be routed",
        "give the device's interface an address; a container needs the host's network, or a VF or macvlan of its own");
  }
  return interfaces;
}

// Linux answers ARP for any of its addresses on any interface, so a peer may learn the wrong adapter's MAC.
void check_subnets(Checklist& report, const std::set<std::string>& interfaces) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return;
  const Handle<ifaddrs, freeifaddrs> owner(first);
  const auto ignores_arp = [](const std::string& name) {
    return leading_number(read_line("/proc/sys/net/ipv4/conf/" + name + "/arp_ignore")) > 0;
  };
  std::map<in_addr_t, std::set<std::string>> subnets;
  for (const ifaddrs* at = first; at != nullptr; at = at->ifa_next) {
    if (at->ifa_addr == nullptr || at->ifa_addr->sa_family != AF_INET || !interfaces.contains(at->ifa_name)) continue;
    const auto bits = [](const sockaddr* address) {
      return reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr;
    };
    subnets[bits(at->ifa_addr) & bits(at->ifa_netmask)].insert(at->ifa_name);
  }
  for (const auto& [subnet, names] : subnets) {
    if (names.size() > 1 && !ignores_arp("all") && !std::ranges::all_of(names, ignores_arp))
      report.warn("subnets", fmt::format("{} share a subnet", fmt::join(names, " and ")),
                  "give each its own subnet, or set arp_ignore=1 and arp_announce=2 with a routing table for each");
  }
}

void check_peer_memory(Checklist& report) {
  if (!path_exists("/dev/nvidiactl")) return;
  if (path_exists("/sys/module/nvidia_peermem") || path_exists("/sys/module/nv_peer_mem"))
    return report.ok("GPU memory", "a peer-memory module is loaded");
  report.warn("GPU memory", "no peer-memory module is loaded, so only programs that use DMA-BUF can register it",
              "`modprobe nvidia_peermem` on the host");
}

}  // namespace

void check_job(Checklist& report) {
  if (list_directory(kDevices).empty()) return;
  if (check_device_files(report)) check_providers(report);
  check_locked_memory(report);
  check_subnets(report, check_gids(report));
  check_peer_memory(report);
}

}  // namespace cmwatch
