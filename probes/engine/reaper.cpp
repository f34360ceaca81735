#include "probes/engine/reaper.h"

#include "probes/common/signals.h"

namespace cmwatch::engine {
namespace {

constexpr std::chrono::seconds kIdleThreadLife{5};

}  // namespace

void Reaper::Pool::serve() {
  std::unique_lock lock(mutex);
  while (work.wait_for(lock, kIdleThreadLife, [this] { return finishing || !jobs.empty(); }) && !jobs.empty()) {
    auto job = std::move(jobs.front());
    jobs.pop_front();
    ++busy;
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
    --busy;
  }
  --threads;
  thread_left.notify_all();
}

void Reaper::submit(std::function<void()> job) {
  const std::lock_guard lock(pool_->mutex);
  pool_->jobs.push_back(std::move(job));
  const bool all_taken = pool_->busy + pool_->jobs.size() > pool_->threads;
  if (all_taken && pool_->threads < max_threads_ &&
      start_background_thread("cmwatch-destroy", [pool = pool_] { pool->serve(); })) {
    ++pool_->threads;
  }
  pool_->work.notify_one();
}

void Reaper::finish() {
  {
    const std::lock_guard lock(pool_->mutex);
    pool_->finishing = true;
    ++pool_->threads;
  }
  pool_->work.notify_all();
  std::unique_lock lock(pool_->mutex);
  pool_->thread_left.wait(lock, [this] { return pool_->threads == 1; });
  lock.unlock();
  pool_->serve();  // jobs are left only if no thread could be started
}

}  // namespace cmwatch::engine
