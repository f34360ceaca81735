// Writes a new .tar.gz. Each member throws std::runtime_error, and a file that was not finished is removed.
#pragma once

#include <archive.h>

#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>

#include "probes/common/handle.h"

namespace cmwatch {

class ArchiveWriter {
 public:
  // Everything goes under the directory `top`. Throws UsageError if `path` exists or cannot be made.
  ArchiveWriter(std::string path, std::string top);
  ~ArchiveWriter();

  void add_text(const std::string& name, std::string_view content);
  void add_file(const std::string& name, int file);
  void finish();

 private:
  void begin_entry(const std::string& name, std::int64_t size, std::time_t modified);
  void write(std::string_view bytes);
  void check(bool done) const;

  std::string path_;
  std::string top_;
  UniqueFd file_;
  Handle<archive, archive_write_free> archive_;
  bool finished_ = false;
};

}  // namespace cmwatch
