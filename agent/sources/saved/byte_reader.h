// The bytes of a file or of standard input, inflated if they are gzip.
#pragma once

#include <zlib.h>

#include <span>
#include <string>

#include "agent/sources/saved/event_stream.h"
#include "probes/common/handle.h"

namespace cmwatch {

class ByteReader {
 public:
  // "-" is standard input. Throws InputError.
  ByteReader(const std::string& path, ReadLog& log);
  ByteReader(const ByteReader&) = delete;
  ByteReader& operator=(const ByteReader&) = delete;

  // Fills `out` unless the input ends first. Damage ends the input, with a warning.
  std::size_t read(std::span<char> out);
  const std::string& name() const { return name_; }
  // When the file was last written; now, for a pipe.
  Nanos modified() const { return modified_; }

 private:
  std::size_t read_raw(std::span<char> out);
  std::size_t read_inflated(std::span<char> out);
  void refuse_known_binary_formats() const;
  void stop(const std::string& why);

  std::string name_;
  ReadLog& log_;
  UniqueFd fd_;
  bool is_device_ = false;
  bool ended_ = false;
  Nanos modified_ = 0;
  std::string buffer_;
  std::span<char> unread_;  // of buffer_
  z_stream zlib_{};
  Handle<z_stream, inflateEnd> inflater_;  // zlib_, once it is set up
};

}  // namespace cmwatch
