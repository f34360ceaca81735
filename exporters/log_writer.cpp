#include "exporters/log_writer.h"

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <sys/uio.h>
#include <systemd/sd-journal.h>

#include <condition_variable>
#include <deque>
#include <mutex>

#include "probes/common/clock.h"
#include "probes/common/files.h"
#include "probes/common/signals.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::size_t kMaxWaiting = 1024;

bool send_to_journal(const LogEntry& entry) {
  if (!path_exists("/run/systemd/journal/socket")) return false;  // the library would report success
  std::vector<std::string> fields = as_journal_fields(entry);
  std::vector<iovec> parts;
  parts.reserve(fields.size());
  for (std::string& field : fields) parts.push_back({field.data(), field.size()});
  return sd_journal_sendv(parts.data(), static_cast<int>(parts.size())) >= 0;
}

}  // namespace

struct LogWriter::Queue {
  std::string format;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<LogEntry> entries;  // the front one is being written
  std::uint64_t dropped = 0;
  std::uint64_t dropped_and_told = 0;
  bool closed = false;

  bool deliver(const LogEntry& entry) const {
    if (format == "journal" && send_to_journal(entry)) return true;
    return write_all(STDERR_FILENO, format == "json" ? as_json(entry) : as_text(entry));
  }

  void run() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return closed || !entries.empty(); });
      if (entries.empty()) return;
      const LogEntry& entry = entries.front();
      lock.unlock();
      const bool delivered = deliver(entry);
      lock.lock();
      entries.pop_front();
      if (!delivered) ++dropped;
      if (delivered && entries.empty() && dropped > dropped_and_told) {
        const auto lines = dropped - std::exchange(dropped_and_told, dropped);
        entries.push_back(notice(Severity::warning,
                                 "dropped " + counted(lines, "log line") + " that could not be written", wall_now()));
      }
      changed.notify_all();
    }
  }
};

LogWriter::LogWriter(const std::string& format) : queue_(std::make_shared<Queue>()) {
  queue_->format = format;
  if (!start_background_thread("cmwatch-log", [queue = queue_] { queue->run(); })) {
    throw std::runtime_error("cannot start a thread: raise the task limit");
  }
}

LogWriter::~LogWriter() {
  drain();
  const std::lock_guard lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_all();
}

void LogWriter::drain() {
  std::unique_lock lock(queue_->mutex);
  queue_->changed.wait_for(lock, std::chrono::seconds(2), [&] { return queue_->entries.empty(); });
}

void LogWriter::write(LogEntry entry) {
  const std::lock_guard lock(queue_->mutex);
  if (queue_->entries.size() >= kMaxWaiting) {
    ++queue_->dropped;
    return;
  }
  queue_->entries.push_back(std::move(entry));
  queue_->changed.notify_all();
}

void LogWriter::note(Severity severity, std::string_view message) { write(notice(severity, message, wall_now())); }

std::uint64_t LogWriter::dropped() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->dropped;
}

}  // namespace cmwatch
