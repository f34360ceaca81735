// Every cause of a fault. Blames and causes are label values and JSON: add, never change.
#pragma once

#include "agent/model/finding_catalog.h"

// X(cause, blame, summary, next check). agent/judge/rules.cpp says when each is given.
// In the sentences, {device} is "mlx5_0 port 1" or "the device", {peer} one or more addresses, and {target} a
// listener, a process or the two ends of a path.
// clang-format off
#define CMWATCH_FAULT_CAUSES(X) \
  X(firmware, local_device, "The firmware or driver of {device} has failed.", \
    "Read `devlink health show` and the kernel log.") \
  X(device_fatal, local_device, "The driver of {device} reported a fatal error.", \
    "Read the kernel log for the driver's reset.") \
  X(sends_stuck, local_device, "CM messages are posted on {device}, and their sends do not complete.", \
    "Suspect this host's driver, firmware or a link paused by PFC, not the peer: read the kernel log.") \
  X(flapping, local_device, "The link of {device} keeps going down and up.", \
    "Reseat or replace the cable and its transceivers, and read the switch port's log. Then run `cmwatch accept`.") \
  X(port_down, local_device, "The link of {device} went down.", \
    "Check `rdma link`, the interface, the cable and the switch port on this host's side.") \
  X(sends_fail, local_device, "CM messages fail inside {device}, before they leave this host.", \
    "Suspect this host's adapter, driver or link, not the peer: check `rdma link` and the kernel log.") \
  X(qp1_error, local_device, "The link of {device} is up, but QP1, which carries the CM's messages, is in error.", \
    "Reload the driver or add the device again: no connection can be made until then.") \
  X(qp_failures, local_device, "QPs on {device} get no acknowledgements from several peers.", \
    "Check that adapter's link, switch port and error counters, or leave it out of the job.") \
  X(command_refused, local_device, "The firmware of {device} refuses a command that connects need.", \
    "Suspect the driver or the firmware, not the network or locked memory: give the vendor the syndrome.") \
  X(link_errors, local_device, "The link of {device} receives damaged frames.", \
    "Clean or replace the cable and its transceivers at the next chance, and compare the switch port's counters.") \
  X(link_slow, local_device, "The link of {device} runs below the rate that it has had.", \
    "Check the cable's lanes, the switch port's speed and each link of a bond. To accept the rate, run `cmwatch accept`.") \
  X(pcie_slow, local_device, "A PCIe link of {device} runs below what both its ends can do.", \
    "Compare LnkSta with LnkCap in `lspci -vv`. At the next chance, reseat the adapter and its riser, and check the slot's lanes and the BIOS.") \
  X(paused, local_device, "The link of {device} is paused by PFC most of the time.", \
    "Follow the pauses from the switch port to the host that sends them (`ethtool -S`), and check its PCIe link and load.") \
  X(module_hot, local_device, "The transceiver of {device} is too hot.", \
    "Check its temperature (`ethtool -m`), the airflow and the fans. Replace it if its neighbours are cool.") \
  X(no_transport, local_setup, "A library found no way to use RDMA, and the job did not start.", \
    "Run `ibv_devinfo`, and `ucx_info -d` or `fi_info`, where the job runs, and compare them with the job's settings.") \
  X(no_device, local_setup, "A program finds no RDMA device, or cannot open one.", \
    "Give the job or its container /dev/infiniband and a matching provider library. `cmwatch doctor` or `ibv_devinfo` inside it shows what is missing.") \
  X(version_mismatch, local_setup, "A module or library was built for another RDMA stack than this host's.", \
    "Rebuild it against the installed stack, inbox or OFED. `modinfo ib_core` shows which that is.") \
  X(memlock, local_setup, "A program may not lock the memory that it registers.", \
    "Raise the job's `ulimit -l` to unlimited: LimitMEMLOCK for slurmd or its unit, or `--ulimit memlock=-1` for a container.") \
  X(gpu_memory, local_setup, "A program registers memory that cannot be pinned, as a GPU's cannot without help.", \
    "Load nvidia_peermem or use DMA-BUF, and take expandable_segments out of PYTORCH_CUDA_ALLOC_CONF. For host memory, check the address and length.") \
  X(bad_gid, local_setup, "A program uses a GID of {device} that cannot reach its peer.", \
    "Choose the GID index of a RoCE v2 entry with the interface's address, which `cmwatch doctor` lists, or let the program choose.") \
  X(no_rdma_route, local_setup, "No RDMA device of this host leads to {peer}.", \
    "In the caller's network namespace, check that `ip route get` names an interface that `rdma link` lists, and its GIDs.") \
  X(refused_by_kernel, local_setup, "This host's kernel rejects requests before a listener sees them.", \
    "Check that the listener's address, interface and namespace are those that the requests arrive on, and the route and GIDs back.") \
  X(local_qp, local_setup, "Connects fail on this host, when it sets up its own QP.", \
    "Check this host's QP and locked-memory limits and its GIDs, and read the kernel log.") \
  X(no_resources, local_setup, "This host cannot make a queue or a memory region on {device}.", \
    "Compare the sizes with the device's limits (`ibv_devinfo -v`), and check `ulimit -l` and free memory.") \
  X(fails_at_once, local_setup, "Connects fail at once, as they do when no RDMA device leads to the address.", \
    "Check that `ip route get` names an interface that `rdma link` lists.") \
  X(backlog_full, local_application, "The listener on {target} drops requests, because its backlog is full.", \
    "Make the listener fetch events sooner, or raise its backlog and net.rdma_ucm.max_backlog.") \
  X(unacked_event, local_application, "A program hangs in rdma_destroy_id, on an event that it never acknowledged.", \
    "Fix the program: call rdma_ack_cm_event before rdma_destroy_id.") \
  X(handler_deadlock, local_application, "A kernel module destroys an id inside that id's event handler, and so waits for itself.", \
    "Update that module; only a reboot frees the task.") \
  X(handler_stuck, local_application, "A destroy waits for its id's event handler, which does not return.", \
    "Dump the blocked tasks (`echo w > /proc/sysrq-trigger`) to find that handler.") \
  X(device_held, local_application, "A device's removal waits for those who have it open.", \
    "Find them (`fuser /dev/infiniband/*`, `rdma resource show`), and stop them.") \
  X(bad_memory, local_application, "A request on {device} used memory that is not validly registered or mapped.", \
    "Look for IOMMU faults in the kernel log, check the memory's registration, and read the peer's log.") \
  X(no_manager, subnet_manager, "The link of {device} is up, and no subnet manager has made it active.", \
    "Check that a subnet manager runs (`sminfo`), and read its log. The cable works.") \
  X(path_queries, subnet_manager, "Path queries from {device} go unanswered.", \
    "Check that a subnet manager runs and answers (`sminfo`, `saquery`); no message went to the peer.") \
  X(one_way_loss, path, "Both ends work, and messages are lost {target}.", \
    "Check routes, ACLs and firewalls for UDP 4791, and the MTU and PFC, in that direction.") \
  X(path_cut, path, "Both ends work, and packets are lost {target}.", \
    "Check the switches between them: routes, ACLs and firewalls for UDP 4791, the MTU and PFC. Drain neither host.") \
  X(mtu, path, "Small packets get through {target}, and full-size ones do not.", \
    "Give both interfaces and each switch port between them the same MTU: compare `active_mtu` in `ibv_devinfo`.") \
  X(rail, path, "The hosts cannot reach each other on the rail of {device}.", \
    "Check that rail's switches and their uplinks. Drain no host: leave the rail out of jobs until it is mended.") \
  X(switch_, path, "The links of {target} went down together.", \
    "Check the switch that they share: its log, power and uptime. The hosts are not to blame, and work when it does.") \
  X(data_stuck, path, "Data waits {target}, and no QP has failed.", \
    "Check those ports and the switches between them: routes, ACLs and firewalls for UDP 4791, the MTU and PFC.") \
  X(silent, peer_or_path, "CM messages to {peer} get no answer.", \
    "Check that the peer is up and accepting, then the path: UDP 4791, GIDs, MTU and PFC.") \
  X(no_neighbour, peer_or_path, "ARP or neighbour discovery for {peer} gets no answer.", \
    "Check the address, that the peer is up, and the VLAN between (`ip neigh`, `ping`).") \
  X(retry_exceeded, peer_or_path, "QPs get no acknowledgements from {peer}.", \
    "Check that the peer and its link are up, then the path: MTU, GID index, UDP 4791 and PFC.") \
  X(timed_out, peer_or_path, "Connections to {peer} time out.", \
    "Check that the peer and its link are up, then the path: MTU, UDP 4791 and PFC.") \
  X(lossy, peer_or_path, "Packets are lost and sent again {target}.", \
    "Check the error and discard counters of the switch ports on that path, then PFC and ECN. Jobs run on, slowly.") \
  X(process_ended, peer_application, "{target} ended first, and the QPs that led to it failed.", \
    "Read that process's own output. The network is not to blame, and no host needs draining.") \
  X(rank_stalled, peer_application, "The job's other ranks wait for {target}.", \
    "Read that rank's own output, and take its stack (`py-spy dump`, `gdb -p`). No host needs draining.") \
  X(no_listener, peer_application, "Nobody listens on {target}; that host's kernel answers.", \
    "Check that the server runs there, on that port and device (`rdma resource show cm_id`).") \
  X(refused, peer_application, "The server on {target} keeps refusing connections.", \
    "Read that server's log: it refuses, fails to accept, or listens on another address.") \
  X(receiver_not_ready, peer_application, "The program on {target} has no receives posted.", \
    "Check whether that program is stalled or overloaded.") \
  X(remote_access, peer_application, "The program on {target} refuses a memory key or range that it was sent.", \
    "Check memory registration on that host, and read its log.") \
  X(access_violation, unknown, "On this host, {device} refused a memory key or range that a peer used.", \
    "Check memory registration on this host, IOMMU faults and PCIe ACS, and read the peer's log.") \
  X(peer_gid, unknown, "A peer has sent an empty GID, so no QP can be connected to it.", \
    "Check the GID index on the job's other hosts: this host's set-up is not at fault.") \
  X(closed_early, unknown, "Connections to {peer} close soon after they open, and the log does not say why.", \
    "Read the server's log, and look for completion errors at both ends.") \
  X(unexplained, unknown, "Connections to {target} fail, and the log does not say why.", \
    "Check that `ip route get` names an interface that `rdma link` lists, then run `cmwatch ping` to the peer.") \
  X(qp_error, unknown, "QPs to {peer} fail, though packets arrive.", \
    "Read the job's log for the first failed completion. Compare `active_mtu` on both hosts, then memory registration and PCIe ACS.") \
  X(flushed, unknown, "A connection failed, and the log has only the requests that were flushed after it.", \
    "The first error is elsewhere: read the log at the connection's other end.") \
  X(removal_waits, unknown, "A device's removal waits for the ids on it.", \
    "Dump the blocked tasks (`echo w > /proc/sysrq-trigger`), and list the ids (`rdma resource show cm_id`).") \
  X(blocked_task, unknown, "A task is blocked in the RDMA core.", \
    "Dump the blocked tasks (`echo w > /proc/sysrq-trigger`), and read the kernel log before this.") \
  X(destroy_hang, unknown, "Destroys hang in the kernel, though no send on {device} is known to be stuck.", \
    "Read the waiting threads' stacks in the saved evidence, and the kernel log.")

#define CMWATCH_BLAMES(X) \
  X(local_device) X(local_setup) X(local_application) X(subnet_manager) X(path) X(peer_or_path) X(peer_application) X(unknown)
#define CMWATCH_CERTAINTIES(X) X(observed) X(suspected)
/* `stale`: there is no new evidence of it, and none that it is mended. */
#define CMWATCH_FAULT_STATES(X) X(active) X(stale) X(over)
// clang-format on

namespace cmwatch {

// Both worst first.
CMWATCH_NAMED_ENUM(Blame, CMWATCH_BLAMES);
enum class FaultCause : std::uint8_t { CMWATCH_FAULT_CAUSES(CMWATCH_FIRST_ENUMERATOR) };
template <>
inline constexpr auto kNames<FaultCause> = [] {
  std::array names{CMWATCH_FAULT_CAUSES(CMWATCH_FIRST_LABEL)};
  names[static_cast<std::size_t>(FaultCause::switch_)] = "switch";
  return names;
}();
#define CMWATCH_CAUSE_BLAME(cause, blame, summary, next_check) Blame::blame,
constexpr Blame blame_of(FaultCause cause) {
  constexpr std::array kBlames{CMWATCH_FAULT_CAUSES(CMWATCH_CAUSE_BLAME)};
  return kBlames[static_cast<std::size_t>(cause)];
}
CMWATCH_NAMED_ENUM(Certainty, CMWATCH_CERTAINTIES);
CMWATCH_NAMED_ENUM(FaultState, CMWATCH_FAULT_STATES);

}  // namespace cmwatch
