// Does the small writes of threads that must go on while a disk hangs, such as the one that counts the kernel's events.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <string>
#include <thread>
#include <utility>

namespace cmwatch {

class DiskWorker {
 public:
  // `write` takes the place of one that still waits for the same file, so the queue is bounded by the files.
  void post(std::string path, std::function<void()> write) {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(is_busy_, true)) busy_since_ = Clock::now();
    std::erase_if(waiting_, [&](const auto& earlier) { return earlier.first == path; });
    waiting_.emplace_back(std::move(path), std::move(write));
    changed_.notify_all();
  }

  // Returns when all is written, or when the disk has been busy for a second, which may be at once.
  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, busy_since_ + std::chrono::seconds(1), [&] { return !is_busy_; });
  }

 private:
  using Clock = std::chrono::steady_clock;

  // What waits is still written after a stop.
  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
      const auto write = std::move(waiting_.front().second);
      waiting_.pop_front();
      lock.unlock();
      write();
      lock.lock();
      is_busy_ = !waiting_.empty();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::pair<std::string, std::function<void()>>> waiting_;
  bool is_busy_ = false;
  Clock::time_point busy_since_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace cmwatch
