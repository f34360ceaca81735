#include "agent/sources/saved/byte_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "probes/common/result.h"

namespace cmwatch {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kBufferSize = std::size_t{32} * 1024;
constexpr std::size_t kLargestKmsgRecord = 8192;

struct BinaryFormat {
  std::string_view magic;
  std::string_view advice;
};

constexpr std::array<BinaryFormat, 8> kBinaryFormats{{
    {"\xfd\x37zXZ"sv, "is compressed with xz; pipe `xz -dc` into `cmwatch analyze -`"},
    {"\x28\xb5\x2f\xfd"sv, "is compressed with zstd; pipe `zstd -dc` into `cmwatch analyze -`"},
    {"BZh9"sv, "is compressed with bzip2; pipe `bzip2 -dc` into `cmwatch analyze -`"},
    {"PK\x03\x04"sv, "is a zip archive; unpack it first"},
    {"\x17\x08\x44tracing"sv, "is trace-cmd's binary format; pipe `trace-cmd report` into `cmwatch analyze -`"},
    {"LPKSHHRH"sv, "is a binary journal; pipe `journalctl --file` into `cmwatch analyze -`"},
    {"\xc1\x1f\xfc\xc1"sv, "is one stream of a CTF trace; give its directory"},
    {"\x57\x1d\xd1\x75"sv, "is the metadata of a CTF trace; give its directory"},
}};

}  // namespace

ByteReader::ByteReader(const std::string& path, ReadLog& log)
    : name_(path == "-" ? "standard input" : path),
      log_(log),
      fd_(path == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)),
      buffer_(kBufferSize, '\0') {
  struct stat status {};
  if (!fd_ || ::fstat(fd_.get(), &status) != 0) throw InputError(errno_error("cannot read " + name_).message);
  if (S_ISDIR(status.st_mode)) throw InputError(errno_error("cannot read " + name_, EISDIR).message);
  is_device_ = S_ISCHR(status.st_mode) && ::isatty(fd_.get()) == 0;
  const std::time_t modified = S_ISREG(status.st_mode) ? status.st_mtime : std::time(nullptr);
  modified_ = std::clamp<Nanos>(modified, 0, kLatestTime / kSecond) * kSecond;
  if (S_ISREG(status.st_mode)) log_.bytes_in_all += static_cast<std::uint64_t>(status.st_size);

  unread_ = std::span(buffer_).first(read_raw(buffer_));
  refuse_known_binary_formats();
  if (!std::string_view(unread_.data(), unread_.size()).starts_with("\x1f\x8b")) return;
  constexpr int kGzipOnly = 16;
  if (inflateInit2(&zlib_, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  inflater_.reset(&zlib_);
}

void ByteReader::refuse_known_binary_formats() const {
  for (const auto& format : kBinaryFormats) {
    if (buffer_.starts_with(format.magic)) throw InputError(name_ + " " + std::string(format.advice));
  }
}

void ByteReader::stop(const std::string& why) {
  log_.warnings.add(name_ + ": skipped the rest: " + why);
  ended_ = true;
  unread_ = {};
}

std::size_t ByteReader::read(std::span<char> out) {
  if (inflater_) return read_inflated(out);
  std::size_t filled = 0;
  while (filled < out.size() && !(ended_ && unread_.empty())) {
    // A device needs room for a whole record, so it always goes through the buffer.
    if (unread_.empty() && !is_device_) return filled + read_raw(out.subspan(filled));
    if (unread_.empty()) unread_ = std::span(buffer_).first(read_raw(buffer_));
    const std::size_t taken = std::min(unread_.size(), out.size() - filled);
    std::copy_n(unread_.data(), taken, out.data() + filled);
    unread_ = unread_.subspan(taken);
    filled += taken;
  }
  return filled;
}

std::size_t ByteReader::read_raw(std::span<char> out) {
  std::size_t filled = 0;
  while (!ended_ && out.size() - filled > (is_device_ ? kLargestKmsgRecord : 0)) {
    // /dev/kmsg has no end: stop where it would wait.
    pollfd readable{fd_.get(), POLLIN, 0};
    const bool drained = is_device_ && ::poll(&readable, 1, 0) == 0;
    const ssize_t got = drained ? 0 : ::read(fd_.get(), out.data() + filled, out.size() - filled);
    if (got < 0 && errno != EINTR && errno != EPIPE) stop(errno_error("cannot read").message);
    if (got == 0) ended_ = true;
    if (got > 0) filled += static_cast<std::size_t>(got);
  }
  log_.advance(filled);
  return filled;
}

std::size_t ByteReader::read_inflated(std::span<char> out) {
  zlib_.next_out = reinterpret_cast<Bytef*>(out.data());
  zlib_.avail_out = static_cast<uInt>(out.size());
  while (zlib_.avail_out > 0) {
    if (unread_.empty()) unread_ = std::span(buffer_).first(read_raw(buffer_));
    if (unread_.empty() && zlib_.total_in == 0) break;
    zlib_.next_in = reinterpret_cast<Bytef*>(unread_.data());
    zlib_.avail_in = static_cast<uInt>(unread_.size());
    const int result = inflate(&zlib_, Z_NO_FLUSH);
    unread_ = unread_.last(zlib_.avail_in);
    if (result == Z_OK) continue;
    if (result != Z_STREAM_END) stop(result == Z_BUF_ERROR ? "the gzip data is cut short" : "the gzip data is damaged");
    inflateReset(&zlib_);  // another member may follow
  }
  return out.size() - zlib_.avail_out;
}

}  // namespace cmwatch
