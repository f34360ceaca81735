// Uses of librdmacm that are legal, and that make ids hard to tell apart or faults hard to blame. Most wait for a line
// on standard input, or for its end, before their next step.
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <thread>
#include <vector>

#include "tests/lab/programs/raw_cm.h"

namespace {

using namespace raw_cm;
using scenario::say;
using scenario::Target;

bool told_within(int milliseconds) {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return poll(&input, 1, milliseconds) == 1;
}

rdma_cm_event_type next_event(rdma_event_channel* channel) {
  rdma_cm_event* event = nullptr;
  CHECK(rdma_get_cm_event(channel, &event) == 0);
  const rdma_cm_event_type type = event->event;
  rdma_ack_cm_event(event);
  return type;
}

// For an id whose QP librdmacm does not manage. This one does not even exist.
rdma_conn_param with_qp_number(std::uint32_t number) {
  rdma_conn_param parameters{};
  parameters.qp_num = number;
  return parameters;
}

// As UCX does where the adapter cannot reserve a number: a UD QP that stays in RESET.
std::uint32_t placeholder_qp(rdma_cm_id* id) {
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = ibv_create_cq(id->verbs, 1, nullptr, nullptr, 0);
  attributes.cap = {2, 2, 1, 1, 0};
  attributes.qp_type = IBV_QPT_UD;
  const ibv_qp* qp = ibv_create_qp(ibv_alloc_pd(id->verbs), &attributes);
  CHECK(qp != nullptr);
  return qp->qp_num;
}

// Requests that leave as nearly at once as they can.
std::vector<rdma_cm_id*> burst(rdma_event_channel* channel, const Target& target, std::size_t count,
                               std::uint32_t first_qp) {
  std::vector<rdma_cm_id*> ids(count);
  for (rdma_cm_id*& id : ids) id = resolved(channel, target);
  for (rdma_cm_id* id : ids) {
    rdma_conn_param request = with_qp_number(first_qp++);
    CHECK(rdma_connect(id, &request) == 0);
  }
  return ids;
}

// Eighty connections from one privileged port, as Lustre makes them.
void shared_pair(const Target& target) {
  rdma_event_channel* channel = new_channel();
  sockaddr_in source = address_of({target.address, 1023});
  sockaddr_in destination = address_of(target);
  std::vector<rdma_cm_id*> ids(80);
  for (rdma_cm_id*& id : ids) {
    id = new_id(channel);
    int on = 1;
    CHECK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on) == 0);
    CHECK(rdma_resolve_addr(id, reinterpret_cast<sockaddr*>(&source), reinterpret_cast<sockaddr*>(&destination),
                            5000) == 0);
    expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(rdma_resolve_route(id, 5000) == 0);
    expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    CHECK(create_qp(id) == 0 && rdma_connect(id, nullptr) == 0);
    expect(channel, RDMA_CM_EVENT_ESTABLISHED);
  }
  say("connected");
  std::getchar();
  for (rdma_cm_id* id : ids) {
    CHECK(rdma_disconnect(id) == 0);
    expect(channel, RDMA_CM_EVENT_DISCONNECTED);
    destroy(id);
  }
}

// Both ends of a connection for which RDMA netlink shows no QP, as UCX's are.
void connect_by_numbers(const Target& target, bool with_placeholders) {
  rdma_event_channel* server_channel = new_channel();
  rdma_event_channel* client_channel = new_channel();
  rdma_cm_id* listener = listening(server_channel, target);
  rdma_cm_id* client = resolved(client_channel, target);
  rdma_conn_param request = with_qp_number(with_placeholders ? placeholder_qp(client) : 0x7001);
  rdma_conn_param reply = with_qp_number(with_placeholders ? placeholder_qp(client) : 0x7002);
  CHECK(rdma_connect(client, &request) == 0);
  rdma_cm_id* server = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
  CHECK(rdma_accept(server, &reply) == 0);
  expect(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
  CHECK(rdma_establish(client) == 0);
  expect(server_channel, RDMA_CM_EVENT_ESTABLISHED);
  destroy(listener);
  say("connected");
  std::getchar();
  CHECK(rdma_disconnect(client) == 0);
  expect(server_channel, RDMA_CM_EVENT_DISCONNECTED);
  CHECK(rdma_disconnect(server) == 0);
  expect(client_channel, RDMA_CM_EVENT_DISCONNECTED);
  for (rdma_cm_id* id : {server, client}) destroy(id);
}

void without_qps(const Target& target) { connect_by_numbers(target, false); }
void with_placeholders(const Target& target) { connect_by_numbers(target, true); }

// The kernel logs the name of a program that faults.
void crash(const Target& /*target*/) {
  *static_cast<volatile char*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) = 0;
}

// Destroys listeners while requests arrive for them.
void restless_listener(const Target& target) {
  const std::jthread client([&](const std::stop_token& stop) {
    std::uint32_t number = 0x10000;
    while (!stop.stop_requested()) {
      rdma_event_channel* channel = new_channel();
      const std::vector<rdma_cm_id*> ids = burst(channel, target, 32, number += 32);
      usleep(20'000);
      for (rdma_cm_id* id : ids) destroy(id);
      rdma_destroy_event_channel(channel);
    }
  });
  rdma_event_channel* channel = new_channel();
  for (int round = 1; !told_within(0); ++round) {
    rdma_cm_id* listener = listening(channel, target);
    usleep(round % 4 * 500);
    destroy(listener);
    if (round == 200) say("200 rounds");
  }
}

// Two ends connect to each other at once, and keep one of the two connections.
void race(const Target& target) {
  rdma_event_channel* server_channel = new_channel();
  rdma_event_channel* client_channel = new_channel();
  rdma_cm_id* listener = listening(server_channel, target);
  for (int round = 0; round < 8; ++round) {
    rdma_cm_id* loser = connecting(client_channel, target);
    rdma_cm_id* refused = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    rdma_cm_id* winner = connecting(client_channel, target);
    rdma_cm_id* kept = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(rdma_reject(refused, nullptr, 0) == 0);
    expect(client_channel, RDMA_CM_EVENT_REJECTED);
    CHECK(create_qp(kept) == 0 && rdma_accept(kept, nullptr) == 0);
    expect(client_channel, RDMA_CM_EVENT_ESTABLISHED);
    expect(server_channel, RDMA_CM_EVENT_ESTABLISHED);
    CHECK(rdma_disconnect(winner) == 0);
    expect(server_channel, RDMA_CM_EVENT_DISCONNECTED);
    CHECK(rdma_disconnect(kept) == 0);
    expect(client_channel, RDMA_CM_EVENT_DISCONNECTED);
    for (rdma_cm_id* id : {loser, refused, winner, kept}) destroy(id);
  }
  destroy(listener);
}

// Tries twice a second until it is accepted.
void insist(const Target& target) {
  rdma_event_channel* channel = new_channel();
  while (true) {
    rdma_cm_id* id = connecting(channel, target);
    const rdma_cm_event_type answer = next_event(channel);
    if (answer == RDMA_CM_EVENT_ESTABLISHED) return;
    CHECK(answer == RDMA_CM_EVENT_REJECTED);
    say("rejected");
    destroy(id);
    usleep(500'000);
  }
}

// Rejects each request until it is told otherwise, and then accepts one.
void refuse(const Target& target) {
  rdma_event_channel* channel = new_channel();
  listening(channel, target);
  say("listening");
  rdma_cm_id* id = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
  for (; !told_within(0); id = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST)) {
    CHECK(rdma_reject(id, nullptr, 0) == 0);
    destroy(id);
  }
  CHECK(create_qp(id) == 0 && rdma_accept(id, nullptr) == 0);
  next_event(channel);
}

// Gets as far as it can without sending anything, so that a link can go down just before its request.
void connect_later(const Target& target) {
  rdma_cm_id* id = resolved(new_channel(), target);
  CHECK(create_qp(id) == 0);
  say("resolved");
  std::getchar();
  say("rdma_connect: " + std::to_string(rdma_connect(id, nullptr) == 0 ? 0 : errno));
  pause();
}

// Sends more requests than Soft-RoCE takes behind a plug, long before the first is due to be sent again.
void flood(const Target& target) {
  burst(new_channel(), target, 80, 0x9000);
  say("connecting");
  pause();
}

// Stays, because the job of a process that has gone can no longer be looked up.
void fail_to_resolve(const Target& target) {
  rdma_event_channel* channel = new_channel();
  sockaddr_in address = address_of(target);
  if (rdma_resolve_addr(new_id(channel), nullptr, reinterpret_cast<sockaddr*>(&address), 2000) == 0)
    expect(channel, RDMA_CM_EVENT_ADDR_ERROR);
  say("failed");
  pause();
}

void leave_while_resolving(const Target& target) { destroy(resolving(new_channel(), target)); }

// Makes many trace events, and no attempt or message.
void churn(const Target& target) {
  rdma_event_channel* channel = new_channel();
  sockaddr_in address = address_of(target);
  for (int round = 0; round < 600; ++round) {
    rdma_cm_id* id = new_id(channel);
    CHECK(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0);
    destroy(id);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return scenario::run(argc, argv,
                       {{"shared-pair", shared_pair},
                        {"without-qps", without_qps},
                        {"with-placeholders", with_placeholders},
                        {"crash", crash},
                        {"restless-listener", restless_listener},
                        {"race", race},
                        {"insist", insist},
                        {"refuse", refuse},
                        {"connect-later", connect_later},
                        {"leave-while-resolving", leave_while_resolving},
                        {"flood", flood},
                        {"fail-to-resolve", fail_to_resolve},
                        {"churn", churn}});
}
