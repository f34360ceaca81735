#include "probes/events/wire.h"

#include <algorithm>
#include <cstring>

#include "probes/events/stored_event.h"

namespace cmwatch::wire {
namespace {

constexpr std::uint32_t kMagic = 0x4b574d43;  // "CMWK"
constexpr std::size_t kGreetingSize = 16;
constexpr std::size_t kMaxFrame = 8 * kMaxText;

template <bool Measures>
struct Writer {
  char* at = nullptr;
  std::size_t size = 0;

  void put(const void* bytes, std::size_t count) {
    if (!Measures && count > 0) std::memcpy(at + size, bytes, count);
    size += count;
  }
  template <typename Number>
  void operator()(const Number& value) {
    put(&value, sizeof value);
  }
  void operator()(std::string_view text) {
    const auto length = static_cast<std::uint16_t>(std::min(text.size(), kMaxText));
    (*this)(length);
    put(text.data(), length);
  }
};

template <typename Write>
[[gnu::flatten]] void append_written(std::string& bytes, Write write) {
  Writer<true> measure;
  write(measure, 0);
  bytes.resize(bytes.size() + measure.size);
  Writer<false> out{bytes.data() + bytes.size() - measure.size};
  write(out, measure.size);
}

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
  void operator()(Number& value) {
    const auto part = take(sizeof value);
    if (complete) std::memcpy(&value, part.data(), sizeof value);
  }
  void operator()(std::string_view& text) {
    std::uint16_t size = 0;
    (*this)(size);
    text = take(size);
  }
};

template <typename Codec, typename Record>
void each_field(Codec& codec, Record& e) {
  [&](auto&... field) { (codec(field), ...); }(e.time, e.kind, e.origin, e.pid, e.tid, e.id, e.code, e.detail, e.status,
                                               e.value, e.extra, e.source, e.destination, e.device, e.process,
                                               e.workload, e.text);
}

}  // namespace

std::string encode_greeting(std::uint64_t instance) {
  std::string bytes;
  append_written(bytes, [&](auto& out, std::size_t /*size*/) {
    out(kMagic);
    out(kVersion);
    out(instance);
  });
  return bytes;
}

std::string encode(std::uint64_t sequence, const Event& event) {
  std::string frame;
  append(frame, sequence, event);
  return frame;
}

std::size_t frame_size(std::string_view frames) {
  std::uint32_t size = 0;
  std::memcpy(&size, frames.data(), sizeof size);
  return sizeof size + size;
}

void append(std::string& frames, std::uint64_t sequence, const Event& event) {
  const v1::Record record = v1::flatten(event);
  append_written(frames, [&](auto& out, std::size_t size) {
    out(static_cast<std::uint32_t>(size - sizeof(std::uint32_t)));
    out(sequence);
    each_field(out, record);
    if (record.pid_namespace != 0) out(static_cast<std::uint32_t>(record.pid_namespace));
  });
}

void Decoder::feed(std::string_view bytes) {
  buffer_.erase(0, offset_).append(bytes);
  offset_ = 0;
}

bool Decoder::read_greeting() {
  Reader in{buffer_};
  std::uint32_t magic = 0;
  std::uint32_t version = 0;
  std::uint64_t instance = 0;
  in(magic);
  in(version);
  in(instance);
  if (!in.complete) return false;
  if (magic != kMagic || version != kVersion) {
    error_ = magic != kMagic ? "not a cmwatch kernel probe" : "unknown format version " + std::to_string(version);
    return false;
  }
  instance_ = instance;
  offset_ = kGreetingSize;
  return true;
}

[[gnu::flatten]] Frame* Decoder::next() {
  if (!error_.empty() || (!instance_ && !read_greeting())) return nullptr;
  Reader stream{std::string_view(buffer_).substr(offset_)};
  std::uint32_t size = 0;
  stream(size);
  if (size > kMaxFrame) error_ = "oversized frame";
  Reader in{stream.take(size)};
  if (!stream.complete || !error_.empty()) return nullptr;
  offset_ += sizeof size + size;

  in(frame_.sequence);
  v1::Record record;
  each_field(in, record);
  if (std::uint32_t user = 0; in.bytes.size() >= sizeof user) {  // only a frame that has an owner ends with its user
    in(user);
    record.pid_namespace = user;
  }
  if (!in.complete || !v1::lift(record, frame_.event)) {
    error_ = "malformed frame";
    return nullptr;
  }
  return &frame_;
}

}  // namespace cmwatch::wire
