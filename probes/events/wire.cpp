#include "probes/events/wire.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "probes/events/stored_event.h"

namespace cmwatch::wire {
namespace {

constexpr std::uint32_t kMagic = 0x4b574d43;  // "CMWK"
constexpr std::size_t kGreetingSize = 16;
constexpr std::size_t kMaxFrame = 8 * kMaxText;
constexpr std::size_t kMaxBatch = 128;

struct BatchHead {
  std::uint32_t size = 0;  // of what follows this number
  std::uint32_t events = 0;
  std::uint64_t sequence = 0;
};

// SocketAddress's own layout. A label's first word numbers its text.
struct PackedAddress {
  std::array<std::uint32_t, 4> words;
  std::uint16_t port;
  std::uint16_t form;
};

// A text is its place among the batch's, from 1.
struct PackedEvent {
  Nanos time;
  std::uint64_t id;
  std::int64_t value, extra;
  std::uint64_t text;  // or a QP's setup
  std::uint32_t pid, tid, user;
  std::int32_t code, detail, status;
  PackedAddress source, destination;
  std::uint16_t device, process, workload;
  std::uint8_t kind, origin;
};
static_assert(sizeof(PackedEvent) == 112 && std::has_unique_object_representations_v<PackedEvent>);

std::uint64_t pack(const QpSetup& setup) {
  const auto plus_one = [](const auto& field) { return field ? static_cast<std::uint64_t>(*field) + 1 : 0; };
  return setup.mtu | plus_one(setup.gid_index) << 16U | plus_one(setup.ack_timeout) << 28U |
         plus_one(setup.retry_count) << 40U | plus_one(setup.gid_type) << 52U | std::uint64_t{setup.devx} << 60U;
}

QpSetup unpack_setup(std::uint64_t bits) {
  const auto byte_at = [&](unsigned shift) {
    const std::uint64_t stored = bits >> shift & 0x1ffU;
    return stored != 0 ? std::optional(static_cast<std::uint8_t>(stored - 1)) : std::nullopt;
  };
  return {static_cast<std::uint16_t>(bits),
          byte_at(16),
          to_enum<GidType>(static_cast<std::int64_t>(bits >> 52U & 0xffU) - 1),
          (bits >> 60U & 1U) != 0,
          byte_at(28),
          byte_at(40)};
}

template <typename Plain>
void put(std::string& bytes, const Plain& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

struct Packer {
  std::vector<TextId> known{};
  std::string texts{};

  std::uint16_t number_of(TextId id) {
    if (id.empty()) return 0;
    const auto at = std::find(known.rbegin(), known.rend(), id);
    if (at != known.rend()) return static_cast<std::uint16_t>(known.rend() - at);
    const std::string_view text = std::string_view(id).substr(0, kMaxText);
    put(texts, static_cast<std::uint16_t>(text.size()));
    texts += text;
    known.push_back(id);
    return static_cast<std::uint16_t>(known.size());
  }

  PackedAddress pack_address(const SocketAddress& address) {
    return address.is_ip() || address.empty() ? std::bit_cast<PackedAddress>(address)
                                              : PackedAddress{{number_of(address.label())}, 0, 0};
  }

  PackedEvent pack_event(const Event& event) {
    const v1::Slots slots = v1::slots_of(event);
    return {event.time,
            slots.id,
            slots.value,
            slots.extra,
            event.is<QpMoved>() ? pack(slots.setup) : number_of(slots.text),
            event.pid,
            event.tid,
            v1::user_of(event),
            slots.code,
            slots.detail,
            slots.status,
            pack_address(event.source),
            pack_address(event.destination),
            number_of(event.device),
            number_of(event.process),
            number_of(slots.workload),
            static_cast<std::uint8_t>(event.kind()),
            static_cast<std::uint8_t>(event.origin)};
  }
};

struct Reader {
  std::string_view bytes;
  bool complete = true;

  std::string_view take(std::size_t size) {
    complete = complete && bytes.size() >= size;
    if (!complete) return {};
    const auto part = bytes.substr(0, size);
    bytes.remove_prefix(size);
    return part;
  }
  template <typename Number>
  void read(Number& value) {
    const auto part = take(sizeof value);
    if (complete) std::memcpy(&value, part.data(), sizeof value);
  }
  void read(std::string_view& text) {
    std::uint16_t size = 0;
    read(size);
    text = take(size);
  }
  void operator()(auto&... fields) { (read(fields), ...); }
};

}  // namespace

std::string encode_greeting(std::uint64_t instance) {
  std::string bytes;
  put(bytes, kMagic);
  put(bytes, kVersion);
  put(bytes, instance);
  return bytes;
}

std::string encode_batch(std::uint64_t sequence, std::span<const Event>& events) {
  constexpr std::size_t kUsualTexts = 256;
  const std::size_t most = std::min(events.size(), kMaxBatch);
  std::string bytes(sizeof(BatchHead), '\0');
  bytes.reserve(sizeof(BatchHead) + most * sizeof(PackedEvent) + kUsualTexts);
  Packer packer;
  std::uint32_t count = 0;
  for (; count < most && packer.texts.size() < kMaxText / 2; ++count) put(bytes, packer.pack_event(events[count]));
  events = events.subspan(count);
  bytes += packer.texts;
  const BatchHead head{static_cast<std::uint32_t>(bytes.size() - sizeof(BatchHead::size)), count, sequence};
  std::memcpy(bytes.data(), &head, sizeof head);
  return bytes;
}

std::string encode(std::uint64_t sequence, const Event& event) {
  std::span<const Event> one(&event, 1);
  return encode_batch(sequence, one);
}

void Decoder::feed(std::string_view bytes) {
  buffer_.erase(0, offset_).append(bytes);
  offset_ = 0;
}

bool Decoder::read_greeting() {
  Reader in{buffer_};
  std::uint32_t magic = 0;
  std::uint64_t instance = 0;
  in(magic, version_, instance);
  if (!in.complete) return false;
  if (magic != kMagic || version_ == 0) {
    error_ = "not a cmwatch kernel probe";
  } else if (version_ > kVersion) {
    error_ = "the kernel probe is of a later release, with format " + std::to_string(version_) +
             "; restart the agent from that release, and it will read what the probe has kept";
  } else {
    instance_ = instance;
    offset_ = kGreetingSize;
  }
  return error_.empty();
}

bool Decoder::read_version_1(std::string_view frame) {
  Reader in{frame};
  v1::Record e;
  in(frame_.sequence, e.time, e.kind, e.origin, e.pid, e.tid, e.id, e.code, e.detail, e.status, e.value, e.extra,
     e.source, e.destination, e.device, e.process, e.workload, e.text);
  if (std::uint32_t user = 0; in.bytes.size() >= sizeof user) {  // only a frame that has an owner ends with its user
    in(user);
    e.pid_namespace = user;
  }
  return in.complete && v1::lift(e, frame_.event);
}

bool Decoder::open_batch(std::string_view frame) {
  Reader in{frame};
  std::uint32_t count = 0;
  in(count, sequence_);
  batch_ = in.take(count * sizeof(PackedEvent));
  batch_offset_ = 0;
  texts_.assign(1, {});
  for (std::string_view text; in.complete && !in.bytes.empty(); texts_.emplace_back(text)) in(text);
  return in.complete && count > 0;
}

bool Decoder::read_from_batch() {
  PackedEvent e;
  std::memcpy(&e, batch_.data() + batch_offset_, sizeof e);
  batch_offset_ += sizeof e;
  frame_.sequence = sequence_ == 0 ? 0 : sequence_++;
  const auto text = [&](std::uint64_t number) { return number < texts_.size() ? texts_[number] : TextId(); };
  const auto address = [&](const PackedAddress& packed) {
    const auto given = std::bit_cast<SocketAddress>(packed);
    return given.is_ip() ? given : SocketAddress::of_label(text(packed.words[0]));
  };
  Event& event = frame_.event;
  event.pid = e.pid;
  event.tid = e.tid;
  event.source = address(e.source);
  event.destination = address(e.destination);
  event.device = text(e.device);
  event.process = text(e.process);
  const bool is_move = e.kind == number(Kind::qp_move);
  return v1::lift({e.time, e.kind, e.origin, e.user},
                  {e.id, e.code, e.detail, e.status, e.value, e.extra, text(is_move ? 0 : e.text), text(e.workload),
                   is_move ? unpack_setup(e.text) : QpSetup{}},
                  event);
}

Frame* Decoder::next() {
  if (!error_.empty() || (!instance_ && !read_greeting())) return nullptr;
  bool is_sound = true;
  if (batch_offset_ == batch_.size()) {
    Reader stream{std::string_view(buffer_).substr(offset_)};
    std::uint32_t size = 0;
    stream(size);
    if (size > kMaxFrame) error_ = "oversized frame";
    const std::string_view frame = stream.take(size);
    if (!stream.complete || !error_.empty()) return nullptr;
    offset_ += sizeof size + size;
    is_sound = version_ == 1 ? read_version_1(frame) : open_batch(frame);
  }
  if (is_sound && (version_ == 1 || read_from_batch())) return &frame_;
  error_ = "malformed frame";
  return nullptr;
}

}  // namespace cmwatch::wire
