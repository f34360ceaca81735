// Signals as a descriptor for poll loops, and threads that stay out of an application's signal handling.
#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <initializer_list>
#include <thread>

#include "probes/common/handle.h"

namespace cmwatch {

// Blocks the signals in this thread and those it starts later; the descriptor is readable once one arrives.
inline UniqueFd watch_signals(std::initializer_list<int> signals = {SIGTERM, SIGINT}) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  // Under nohup: a blocked signal would reach the descriptor although it is ignored.
  struct sigaction hangup {};
  if (sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler == SIG_IGN) sigdelset(&set, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return UniqueFd(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
}

// Starts a detached thread with every signal blocked. False if the process may start no more.
template <typename Body>
bool start_background_thread(const char* name, Body body) noexcept {
  sigset_t every;
  sigset_t before;
  sigfillset(&every);
  pthread_sigmask(SIG_SETMASK, &every, &before);
  bool started = true;
  try {
    std::thread([name, body = std::move(body)]() mutable {
      pthread_setname_np(pthread_self(), name);
      body();
    }).detach();
  } catch (const std::exception&) {
    started = false;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return started;
}

}  // namespace cmwatch
