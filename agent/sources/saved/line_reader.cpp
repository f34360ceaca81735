#include "agent/sources/saved/line_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "agent/sources/saved/text_scan.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// No larger than the limit, so that only a line that spans blocks can pass it.
constexpr std::size_t kBlock = LineReader::kMaxLine;

using namespace std::string_view_literals;

constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kBinaryFormats{{
    {"\x17\x08\x44tracing"sv, "is trace-cmd's binary format; pipe `trace-cmd report` into `cmwatch analyze -`"},
    {"LPKSHHRH"sv, "is a binary journal; pipe `journalctl --file` into `cmwatch analyze -`"},
    {"\xc1\x1f\xfc\xc1"sv, "is one stream of a CTF trace; give its directory"},
    {"\x57\x1d\xd1\x75"sv, "is the metadata of a CTF trace; give its directory"},
}};

const char* wide_encoding(std::string_view head) {
  if (head.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (head.starts_with("\xff\xfe")) return "UTF-16LE";
  if (head.starts_with("\xfe\xff")) return "UTF-16BE";
  // Without a byte order mark, ASCII shows as a zero in every other byte.
  constexpr std::size_t kSample = 16;
  const auto zeros_at = [&](std::size_t parity) {
    for (std::size_t i = 0; i < kSample; ++i) {
      if ((head[i] == '\0') != (i % 2 == parity)) return false;
    }
    return true;
  };
  if (head.size() < kSample) return nullptr;
  return zeros_at(1) ? "UTF-16LE" : zeros_at(0) ? "UTF-16BE" : nullptr;
}

}  // namespace

LineReader::LineReader(std::unique_ptr<ByteReader> bytes, ReadLog& log)
    : bytes_(std::move(bytes)), log_(log), buffer_(kMaxLine + kBlock, '\0') {}

std::string_view LineReader::next_lines() {
  for (;;) {
    const std::size_t kept = unfinished_.size();
    if (kept > 0) std::memmove(buffer_.data(), unfinished_.data(), kept);
    unfinished_ = {};
    std::size_t added = read_text(std::span(buffer_).subspan(kept, kBlock));
    if (added == 0 && kept == 0) return {};
    if (added == 0) buffer_[kept + added++] = '\n';

    std::string_view text(buffer_.data(), kept + added);
    std::size_t first_length = std::min(text.find('\n'), text.size());
    if (first_length > kMaxLine) {
      // A progress bar redraws itself after a return, and the job's last words may follow it.
      lines_ -= static_cast<std::uint64_t>(std::count(buffer_.data(), buffer_.data() + first_length, '\r'));
      std::replace(buffer_.data(), buffer_.data() + first_length, '\r', '\n');
      first_length = std::min(text.find('\n'), text.size());
    }
    if (first_length > kMaxLine && !skipping_) {
      log_.warnings.add(
          fmt::format("{}: skipped line {}: it is longer than {} bytes", bytes_->name(), lines_ + 1, kMaxLine));
      skipping_ = skipped_any_ = true;
    }
    if (skipping_) {
      text.remove_prefix(first_length);
      skipping_ = text.empty();
    }
    const std::size_t whole = text.rfind('\n') + 1;
    unfinished_ = text.substr(whole);
    lines_ += count_lines(text);
    if (whole > 0) return text.substr(0, whole);
  }
}

std::size_t LineReader::read_text(std::span<char> out) {
  std::size_t size = from_wide_ ? read_wide(out) : bytes_->read(out);
  if (!std::exchange(started_, true)) size = detect_encoding(out, size);
  if (bare_returns_) std::replace(out.data(), out.data() + size, '\r', '\n');
  return size;
}

std::size_t LineReader::detect_encoding(std::span<char> out, std::size_t size) {
  if (const char* encoding = wide_encoding({out.data(), size})) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
      throw InputError(fmt::format("{} is {}, which this system's iconv lacks", bytes_->name(), encoding));
    }
    from_wide_.reset(converter);
    wide_.assign(out.data(), size);
    size = read_wide(out);
  }
  const std::string_view text(out.data(), size);
  for (const auto& [magic, advice] : kBinaryFormats) {
    if (text.starts_with(magic)) throw InputError(bytes_->name() + " " + std::string(advice));
  }
  bare_returns_ = contains(text, "\r") && count_lines(text) <= 1;
  return size;
}

std::size_t LineReader::read_wide(std::span<char> out) {
  char* to = out.data();
  std::size_t room = out.size();
  for (bool more = true; more && to == out.data();) {
    const std::size_t kept = wide_.size();
    wide_.resize(kBlock);
    wide_.resize(kept + bytes_->read(std::span(wide_).subspan(kept)));
    more = wide_.size() == kBlock;
    char* from = wide_.data();
    std::size_t left = wide_.size();
    while (iconv(from_wide_.get(), &from, &left, &to, &room) == static_cast<std::size_t>(-1) && errno == EILSEQ) {
      from += 2;  // half of a surrogate pair
      left -= 2;
    }
    wide_.erase(0, wide_.size() - left);
  }
  return out.size() - room;
}

}  // namespace cmwatch
