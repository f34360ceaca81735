// The kernel probe's events, with the checkpoint that keeps a restarted agent from counting one twice.
#pragma once

#include <mutex>

#include "agent/sources/disk_worker.h"
#include "agent/sources/host_source.h"
#include "agent/sources/kernel/probe_client.h"

namespace cmwatch {

class KernelSource final : public HostSource {
 public:
  KernelSource(const std::string& socket, std::string run_directory, DiskWorker& disk, const EventSink& sink);

  // Reads the probe's backlog, so that its coverage is known.
  void catch_up(const EventSink& sink);
  void poll(Nanos now, const EventSink& sink) override;
  int descriptor() const override { return probe_.fd(); }
  void finish(const EventSink& sink) override;
  // From any thread. Once the disk has it, no later run counts what has been passed on so far.
  void save_cursor();

 private:
  ProbeCursor load_cursor(const EventSink& sink);
  void read(const EventSink& sink);

  const std::string run_directory_;
  DiskWorker& disk_;
  Nanos counted_from_ = 0;
  std::mutex mutex_;  // for the next two
  ProbeCursor saved_;
  ProbeClient probe_;
  bool caught_up_ = false;
  Nanos last_save_ = 0;
};

}  // namespace cmwatch
