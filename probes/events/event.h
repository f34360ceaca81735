// What every source yields and every tracker reads: a header that all kinds share, and a payload from payloads.h.
#pragma once

#include <functional>
#include <new>

#include "probes/events/payloads.h"
#include "probes/events/socket_address.h"

namespace cmwatch {

inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1'000 * kMillisecond;
inline constexpr Nanos kDestroyTimeoutPeriod = 10 * kSecond;
// Times and durations from outside are clamped to this, so that sums and differences cannot overflow.
inline constexpr Nanos kLatestTime = Nanos{1} << 62;
inline constexpr Nanos kLongestDuration = kLatestTime / 4;

constexpr double to_seconds(Nanos duration) { return static_cast<double>(duration) / static_cast<double>(kSecond); }

// What a source that is up can tell.
namespace ability {
inline constexpr std::int64_t kTimeouts = 1;
inline constexpr std::int64_t kDestroyEntry = 2;
inline constexpr std::int64_t kDestroyReturn = 4;
inline constexpr std::int64_t kQpEvents = 8;
inline constexpr std::int64_t kPortEvents = 16;
inline constexpr std::int64_t kSendPosts = 32;
inline constexpr std::int64_t kSendCompletions = 64;
inline constexpr std::int64_t kQpMoves = 128;
inline constexpr std::int64_t kQpResults = 256;
inline constexpr std::int64_t kQpDestroys = 512;
inline constexpr std::int64_t kQps = kQpMoves | kQpResults | kQpDestroys;
inline constexpr std::int64_t kDevxQps = 1024;
inline constexpr std::int64_t kQpsWithoutBtf = 2048;  // what the kprobes read is to be checked against netlink
inline constexpr std::int64_t kSomeRefused = 4096;    // the coverage's text names the signals
inline constexpr std::int64_t kProcessEnds = 8192;
inline constexpr std::int64_t kVerbsFailures = 16384;
inline constexpr std::int64_t kForbidden = 32768;  // of a source that is down: the host's settings keep it so
}  // namespace ability

#define CMWATCH_KIND_ENUMERATOR(number, label, ...) label = (number),
#define CMWATCH_KIND_NAME(number, label, ...) std::string_view{#label},
enum class Kind : std::uint8_t { CMWATCH_PAYLOADS(CMWATCH_KIND_ENUMERATOR) };
template <>
inline constexpr auto kNames<Kind> = std::array{CMWATCH_PAYLOADS(CMWATCH_KIND_NAME)};

template <typename Type>
struct PayloadTraits;

#define CMWATCH_PAYLOAD_TRAITS(number, label, Type, topic_list)                                 \
  static_assert(kNames<Kind>[number] == #label, "payloads are listed in the order of numbers"); \
  template <>                                                                                   \
  struct PayloadTraits<Type> {                                                                  \
    static constexpr Kind kind = Kind::label;                                                   \
    static constexpr unsigned topics = [] {                                                     \
      using namespace topic;                                                                    \
      return unsigned{topic_list};                                                              \
    }();                                                                                        \
  };
CMWATCH_PAYLOADS(CMWATCH_PAYLOAD_TRAITS)

// Holds one payload. std::variant would do, but with this many types it costs each file five seconds to compile.
class Payload {
 public:
  template <typename Type, Kind kKind = PayloadTraits<Type>::kind>
  Payload(const Type& value) : kind_(kKind) {
    new (&storage_) Type(value);
  }

  // With its fields at their defaults.
  static Payload of_kind(Kind kind);
  bool operator==(const Payload& other) const;

  Kind kind() const { return kind_; }
  template <typename Type>
  Type* as() {
    return kind_ == PayloadTraits<Type>::kind ? std::launder(reinterpret_cast<Type*>(&storage_)) : nullptr;
  }
  template <typename Type>
  const Type* as() const {
    return const_cast<Payload*>(this)->as<Type>();
  }

  // Calls `handler` if the payload has one of `Topics`. Such a payload that it cannot take does not compile.
  template <unsigned Topics = topic::all, typename Self, typename Handler>
  static void visit(Self& self, Handler&& handler) {
#define CMWATCH_VISIT(number, label, Type, ...)                                              \
  case Kind::label:                                                                          \
    if constexpr ((PayloadTraits<Type>::topics & Topics) != 0) handler(self.storage_.label); \
    return;
    switch (self.kind_) { CMWATCH_PAYLOADS(CMWATCH_VISIT) }
  }

 private:
#define CMWATCH_MEMBER(number, label, Type, ...) Type label;
  union Storage {
    Storage() {}
    CMWATCH_PAYLOADS(CMWATCH_MEMBER)
  };

  Kind kind_;
  Storage storage_;
};

inline constexpr std::uint32_t kUnknownUser = UINT32_MAX;
// The prober's attempts fail on purpose, and have metrics of their own.
inline constexpr std::string_view kProberName = "cmwatch-prober";

struct Event {
  Nanos time = 0;
  Origin origin = Origin::agent;
  bool replayed = false;  // counted before a restart: it only rebuilds state
  std::uint32_t pid = 0;
  std::uint32_t tid = 0;
  std::uint32_t uid = kUnknownUser;  // of the owner, as the kernel or LTTng knows it
  std::uint64_t id = 0;
  SocketAddress source{};
  SocketAddress destination{};
  TextId device{};
  TextId process{};
  TextId workload{};
  std::uint32_t pid_namespace = 0;  // its inode
  Payload payload = Tick{};

  Kind kind() const { return payload.kind(); }
  template <typename Type>
  bool is() const {
    return kind() == PayloadTraits<Type>::kind;
  }
  // Null if the payload is of another type.
  template <typename Type>
  const Type* as() const {
    return payload.as<Type>();
  }
  bool from_application() const { return origin == Origin::engine || origin == Origin::preload; }
  // Any user's program can trace any pid, job and event. Only its user is certain.
  bool is_claim() const { return from_application() && uid != 0 && uid != kUnknownUser; }
  bool operator==(const Event&) const = default;
};
static_assert(std::is_trivially_copyable_v<Event> && sizeof(Event) <= 128, "an event is two cache lines of plain data");

// For whoever holds an event for minutes: see TextId::forget_unused().
void keep_texts(const Event& event);

using EventSink = std::function<void(const Event&)>;

template <typename... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <typename... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

template <unsigned Topics, typename... Handlers>
void handle(const Event& event, Handlers... handlers) {
  Payload::visit<Topics>(event.payload, Overloaded{handlers...});
}

inline unsigned topics_of(Kind kind) {
#define CMWATCH_TOPICS(number, label, Type, ...) PayloadTraits<Type>::topics,
  static constexpr std::array kTopics{CMWATCH_PAYLOADS(CMWATCH_TOPICS)};
  return kTopics[static_cast<std::size_t>(kind)];
}

Event coverage_event(Nanos time, Source source, bool up, std::int64_t abilities = 0, TextId why = {});
// `events` is 0 for a gap of unknown size.
Event loss_event(Nanos time, Source source, std::int64_t events, TextId why);

}  // namespace cmwatch
