#include "probes/kernel/healthy_pairs.h"

#include <algorithm>

namespace cmwatch::kernel {
namespace {

// A pair that lies further apart is passed on, which costs no more than its two events.
constexpr std::size_t kLookAhead = 64;
constexpr Nanos kAtOnce = 100 * kMillisecond;

// The next event that `matters`, if it comes at once and no loss comes first.
template <typename Matters>
Event** next_word(const Event& first, std::span<Event*> ahead, Matters matters) {
  for (Event*& later : ahead) {
    if (later == nullptr) continue;
    if (later->is<Loss>() || later->time - first.time >= kAtOnce) break;
    if (matters(*later)) return &later;
  }
  return nullptr;
}

void drop_destroy(Event*& entry, std::span<Event*> ahead) {
  Event** next = next_word(*entry, ahead, [&](const Event& later) {
    // A destroy posts its own last message.
    return later.tid == entry->tid && !later.is<MadPosted>() && !later.is<RejectSent>();
  });
  if (next != nullptr && (*next)->is<CmDestroyReturned>()) entry = *next = nullptr;
}

// `awaits_nothing`: no answer is due, or it has come.
void drop_send(Event*& event, MadPosted& post, std::span<Event*> ahead, bool awaits_nothing) {
  Event** next = next_word(*event, ahead, [&](const Event& later) {
    const auto* done = later.as<MadCompleted>();
    // A completion that we pass on must not overtake another: the agent relies on their order.
    return done != nullptr && done->device_index == post.device_index && done->port == post.port &&
           (!awaits_nothing || done->transaction == post.transaction);
  });
  const auto* done = next != nullptr ? (*next)->as<MadCompleted>() : nullptr;
  if (done == nullptr || done->transaction != post.transaction || done->status != WcStatus::success) return;
  *next = nullptr;
  post.completed = true;
  if (awaits_nothing) event = nullptr;
}

bool is_same_id(const Event& a, const Event& b) {
  return a.id == b.id && a.source == b.source && a.destination == b.destination;
}

bool raises(const Event& event, CmEvent type) {
  const auto* raised = event.as<CmEventRaised>();
  return raised != nullptr && raised->type == type && raised->status == 0;
}

bool sends(const Event& event, Message message) {
  const auto* sent = event.as<MessageSent>();
  return sent != nullptr && sent->message == message;
}

// The event that gives the id its number can name the device itself.
void merge_attach(Event*& attach, std::span<Event*> ahead) {
  Event** next = next_word(*attach, ahead, [&](const Event& later) { return later.tid == attach->tid; });
  if (next == nullptr || attach->destination.empty()) return;
  Event& birth = **next;
  if ((!raises(birth, CmEvent::addr_resolved) && !raises(birth, CmEvent::connect_request)) ||
      birth.source != attach->source || birth.destination != attach->destination)
    return;
  birth.device = attach->device;
  attach = nullptr;
}

// It names the owner of an attempt that gets no further. A kernel consumer's has a return of its own.
void drop_resolve(Event*& resolve, std::span<Event*> ahead) {
  Event** next = next_word(*resolve, ahead, [&](const Event& later) {
    return later.is<ResolveReturned>() ? later.tid == resolve->tid
                                       : sends(later, Message::req) && later.destination == resolve->destination &&
                                             later.source.port() == resolve->source.port();
  });
  if (next != nullptr && (*next)->is<MessageSent>() && (*next)->pid == resolve->pid) resolve = nullptr;
}

void drop_response(Event*& response, std::span<Event*> ahead) {
  Event** next = next_word(*response, ahead, [&](const Event& later) { return is_same_id(later, *response); });
  if (next != nullptr && sends(**next, Message::rtu)) response = nullptr;
}

// A disconnect that the peer has answered, and its request.
void drop_disconnect(Event*& call, std::span<Event*> ahead) {
  Event** next = next_word(*call, ahead, [&](const Event& later) { return is_same_id(later, *call); });
  if (next == nullptr || call->destination.empty() || !raises(**next, CmEvent::disconnected)) return;
  Event** sent =
      next_word(*call, ahead, [&](const Event& later) { return later.tid == call->tid && later.is<MadPosted>(); });
  call = nullptr;
  MadPosted* post = sent != nullptr && sent < next ? (*sent)->payload.as<MadPosted>() : nullptr;
  if (post != nullptr && post->message == Message::dreq && !post->retry)
    drop_send(*sent, *post, ahead.subspan(static_cast<std::size_t>(sent - ahead.data()) + 1), true);
}

// The call that answers the peer's disconnect changes nothing.
void drop_reply(const Event& disconnected, std::span<Event*> ahead) {
  Event** next = next_word(disconnected, ahead, [&](const Event& later) { return is_same_id(later, disconnected); });
  if (next != nullptr && !disconnected.destination.empty() && (*next)->is<DisconnectCalled>()) *next = nullptr;
}

// A QP that its owner moves to ERR and then destroys ends at the move. On mlx5 each call repeats as a firmware command.
void merge_closing(Event& closing, const QpMoved& move, std::span<Event*> ahead) {
  Event** next = next_word(closing, ahead, [&](const Event& later) {
    if (const auto* other = later.as<QpMoved>())
      return (other->qp == move.qp || later.tid == closing.tid) && (!other->setup.devx || other->error != 0);
    const auto* destroyed = later.as<QpDestroyed>();
    return later.is<QpEvent>() || (destroyed != nullptr && destroyed->qp == move.qp);
  });
  const auto* destroyed = next != nullptr ? (*next)->as<QpDestroyed>() : nullptr;
  if (destroyed == nullptr || destroyed->devx || destroyed->device_index != move.device_index) return;
  closing.payload = *destroyed;
  *next = nullptr;
}

}  // namespace

void drop_healthy_pairs(std::span<Event*> events) {
  for (std::size_t i = 0; i < events.size(); ++i) {
    Event*& event = events[i];
    if (event == nullptr) continue;
    const auto ahead = events.subspan(i + 1, std::min(kLookAhead, events.size() - i - 1));
    if (auto* post = event->payload.as<MadPosted>()) {
      drop_send(event, *post, ahead, post->message == Message::rtu || post->message == Message::drep);
    } else if (const auto* move = event->as<QpMoved>()) {
      if (move->to == QpState::err && move->error == 0 && !move->setup.devx) merge_closing(*event, *move, ahead);
    } else if (event->is<CmDestroyEntered>()) {
      drop_destroy(event, ahead);
    } else if (event->is<IdAttached>()) {
      merge_attach(event, ahead);
    } else if (event->is<ResolveBegan>()) {
      drop_resolve(event, ahead);
    } else if (event->is<DisconnectCalled>()) {
      drop_disconnect(event, ahead);
    } else if (raises(*event, CmEvent::connect_response)) {
      drop_response(event, ahead);
    } else if (raises(*event, CmEvent::disconnected)) {
      drop_reply(*event, ahead);
    }
  }
}

}  // namespace cmwatch::kernel
