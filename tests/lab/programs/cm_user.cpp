// A plain librdmacm program with the mistakes and habits that the preload probe has to see, or to survive.
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>
#include <vector>

#include "tests/lab/programs/raw_cm.h"

namespace {

using namespace raw_cm;
using scenario::say;
using scenario::Target;

// One attempt that nobody listens for.
void knock(const Target& target) {
  rdma_event_channel* channel = new_channel();
  rdma_cm_id* id = connecting(channel, target);
  expect(channel, RDMA_CM_EVENT_REJECTED);
  destroy(id);
  rdma_destroy_event_channel(channel);
}

// 32 knocks from four threads. Each id is destroyed by another thread than the one that made it.
void crowd(const Target& target) {
  std::array<std::jthread, 4> knockers;
  for (std::jthread& knocker : knockers) {
    knocker = std::jthread([&target] {
      rdma_event_channel* channel = new_channel();
      std::array<std::jthread, 8> destroyers;
      for (std::jthread& destroyer : destroyers) {
        rdma_cm_id* id = connecting(channel, target);
        expect(channel, RDMA_CM_EVENT_REJECTED);
        destroyer = std::jthread([id] { destroy(id); });
      }
    });
  }
}

// A UD server rejects two requests and accepts the third.
void picky_ud(const Target& target) {
  rdma_event_channel *server = new_channel(), *client = new_channel();
  listening(server, target, RDMA_PS_UDP);
  for (const bool accepts : {false, false, true}) {
    rdma_conn_param parameters{};
    parameters.qp_num = 100;
    rdma_cm_id* id = resolved(client, target, RDMA_PS_UDP);
    CHECK(rdma_connect(id, &parameters) == 0);
    rdma_cm_id* request = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK((accepts ? rdma_accept(request, &parameters) : rdma_reject(request, nullptr, 0)) == 0);
    expect(client, accepts ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_UNREACHABLE);
    destroy(request);
    destroy(id);
  }
}

// Uses a QP number again while the server has not yet answered the first request with it.
void stale_while_pending(const Target& target) {
  rdma_event_channel *server = new_channel(), *client = new_channel();
  listening(server, target);
  rdma_conn_param parameters{};
  parameters.qp_num = 100;
  rdma_cm_id *first = resolved(client, target), *second = resolved(client, target);
  CHECK(rdma_connect(first, &parameters) == 0);
  rdma_cm_id* request = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
  CHECK(rdma_connect(second, &parameters) == 0);
  CHECK(expect(client, RDMA_CM_EVENT_REJECTED) == second);
  parameters.qp_num = 101;
  CHECK(rdma_accept(request, &parameters) == 0);
  expect(client, RDMA_CM_EVENT_CONNECT_RESPONSE);
  CHECK(rdma_establish(first) == 0);
  expect(server, RDMA_CM_EVENT_ESTABLISHED);
}

// Hangs until its input is closed.
void unacked(const Target& target) {
  rdma_event_channel* channel = new_channel();
  rdma_cm_id* id = resolving(channel, target);
  const std::jthread fetcher([&] {
    rdma_cm_event* event = nullptr;
    CHECK(rdma_get_cm_event(channel, &event) == 0);
    say("fetched by " + std::to_string(gettid()));
    std::jthread destroyer([id] { destroy(id); });
    std::getchar();
    rdma_ack_cm_event(event);
  });
}

// Destroys its attempt once its input is closed.
void abandon(const Target& target) {
  rdma_cm_id* id = connecting(new_channel(), target);
  say("connecting");
  std::getchar();
  destroy(id);
}

void failed_qp(const Target& target) {
  rdma_event_channel* server_channel = new_channel();
  rdma_event_channel* client_channel = new_channel();
  rdma_cm_id* listener = listening(server_channel, target);
  rdma_cm_id* client = connecting(client_channel, target);
  rdma_cm_id* server = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
  CHECK(create_qp(server, 1U << 30) == -1 && errno == EINVAL);
  CHECK(rdma_reject(server, nullptr, 0) == 0);
  expect(client_channel, RDMA_CM_EVENT_REJECTED);
  for (rdma_cm_id* id : {server, client, listener}) destroy(id);
}

void migrate_and_drain(const Target& target) {
  rdma_event_channel* listen_channel = new_channel();
  rdma_event_channel* client_channel = new_channel();
  rdma_event_channel* own_channel = new_channel();
  rdma_cm_id* listener = listening(listen_channel, target);
  rdma_cm_id* client = connecting(client_channel, target);
  rdma_cm_id* server = expect(listen_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
  CHECK(rdma_migrate_id(server, own_channel) == 0 && create_qp(server) == 0 && rdma_accept(server, nullptr) == 0);
  expect(client_channel, RDMA_CM_EVENT_ESTABLISHED);
  expect(own_channel, RDMA_CM_EVENT_ESTABLISHED);

  start_draining(client->qp);
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND;
  ibv_send_wr* refused = nullptr;
  CHECK(ibv_post_send(client->qp, &request, &refused) == 0);
  ibv_async_event event{};
  CHECK(ibv_get_async_event(client->verbs, &event) == 0 && event.event_type == IBV_EVENT_SQ_DRAINED);
  ibv_ack_async_event(&event);

  CHECK(rdma_migrate_id(client, nullptr) == 0 && rdma_disconnect(server) == 0 && rdma_disconnect(client) == 0);
  expect(own_channel, RDMA_CM_EVENT_DISCONNECTED);
  for (rdma_cm_id* id : {server, client, listener}) destroy(id);
}

// Three knocks: before the fork, in the daemon, and after.
void daemonise(const Target& target) {
  knock(target);
  std::array<int, 2> finished{};
  CHECK(pipe(finished.data()) == 0);
  if (fork() == 0) {
    CHECK(daemon(0, 1) == 0);
    knock(target);
    say("daemon " + std::to_string(getpid()));
    std::exit(0);
  }
  close(finished[1]);
  char nothing = 0;
  CHECK(read(finished[0], &nothing, 1) == 0);
  knock(target);
}

// Connects, and leaves the connection to a daemon that holds it until its input ends. A helper that it has started
// with exec lives on, and holds nothing.
void daemonise_connected(const Target& target) {
  rdma_event_channel* channel = new_channel();
  connecting(channel, target);
  expect(channel, RDMA_CM_EVENT_ESTABLISHED);
  const pid_t helper = fork();
  if (helper == 0) execlp("sleep", "sleep", "600", nullptr);
  CHECK(helper > 0 && daemon(0, 1) == 0 && daemon(0, 1) == 0);
  say("daemon");
  std::getchar();
}

// One knock. Nothing may then write into, or close, the files that take the numbers set free.
void close_everything(const Target& target) {
  rdma_destroy_id(new_id(new_channel()));
  for (int fd = 3; fd < 256; ++fd) close(fd);
  const int ours = open("/dev/null", O_RDONLY);
  CHECK(close_range(3, ~0U, 0) == 0 && fcntl(ours, F_GETFD) == -1);
  closefrom(3);
  std::vector<int> files(32);
  for (int& fd : files) fd = open("/tmp", O_TMPFILE | O_RDWR, 0600);
  knock(target);
  say("knocked");
  std::getchar();
  for (const int fd : files) {
    struct stat status {};
    CHECK(fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0);
  }
}

// One knock, after waits that a signal and a cancellation end. The process then exits from another thread.
void interruptions(const Target& target) {
  static rdma_event_channel* const channel = new_channel();
  const auto wait = [](void*) -> void* {
    rdma_cm_event* event = nullptr;
    CHECK(rdma_get_cm_event(channel, &event) == -1 && errno == EINTR);
    return nullptr;
  };
  struct sigaction action {};
  action.sa_handler = [](int) {};
  sigaction(SIGUSR1, &action, nullptr);
  pthread_t waiter{};
  pthread_create(&waiter, nullptr, wait, nullptr);
  while (pthread_tryjoin_np(waiter, nullptr) != 0) {
    pthread_kill(waiter, SIGUSR1);
    usleep(10'000);
  }
  void* result = nullptr;
  pthread_create(&waiter, nullptr, wait, nullptr);
  CHECK(pthread_cancel(waiter) == 0 && pthread_join(waiter, &result) == 0 && result == PTHREAD_CANCELED);

  // A signal that the application blocks must stay pending, not go to a thread of ours.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR2);
  knock(target);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  kill(getpid(), SIGUSR2);
  CHECK(sigwaitinfo(&blocked, nullptr) == SIGUSR2);
  std::thread([] {
    say("done");
    std::exit(0);
  }).join();
}

// Prints what a series of good and bad calls return, to be compared with a run that has no probe.
void results(const Target& target) {
  const auto show = [](const char* call, int result) {
    say(std::string(call) + " " + std::to_string(result) + " " + std::to_string(errno));
    errno = EDOM;
  };
  rdma_event_channel* channel = new_channel();
  rdma_cm_id* id = nullptr;
  rdma_cm_event* event = nullptr;
  sockaddr_in address = address_of(target);
  fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  errno = EDOM;
  show("create_id", rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
  show("get_cm_event", rdma_get_cm_event(channel, &event));
  show("bind_addr", rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)));
  show("bind_addr", rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)));
  show("disconnect", rdma_disconnect(id));
  show("listen", rdma_listen(id, 1));
  show("reject", rdma_reject(id, nullptr, 0));
  show("ack_cm_event", rdma_ack_cm_event(nullptr));
  show("destroy_id", rdma_destroy_id(id));
  show("close", close(1000));
}

}  // namespace

int main(int argc, char** argv) {
  return scenario::run(argc, argv,
                       {{"knock", knock},
                        {"crowd", crowd},
                        {"picky-ud", picky_ud},
                        {"stale-while-pending", stale_while_pending},
                        {"unacked", unacked},
                        {"abandon", abandon},
                        {"failed-qp", failed_qp},
                        {"migrate-and-drain", migrate_and_drain},
                        {"daemonise", daemonise},
                        {"daemonise-connected", daemonise_connected},
                        {"close-everything", close_everything},
                        {"interruptions", interruptions},
                        {"results", results}});
}
