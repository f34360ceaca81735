// A temporary directory that goes, with all in it, when its owner does.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <utility>

#include "probes/common/result.h"

namespace cmwatch {

inline void remove_tree(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

class ScratchDirectory {
 public:
  static Result<ScratchDirectory> create() {
    const char* base = std::getenv("TMPDIR");
    std::string path = std::string(base != nullptr && *base != '\0' ? base : "/tmp") + "/cmwatch-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) return errno_error("cannot make a temporary directory " + path);
    return ScratchDirectory(std::move(path));
  }
  ScratchDirectory(ScratchDirectory&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ScratchDirectory& operator=(ScratchDirectory&&) = delete;
  ~ScratchDirectory() {
    if (!path_.empty()) remove_tree(path_);
  }

  const std::string& path() const { return path_; }

 private:
  explicit ScratchDirectory(std::string path) : path_(std::move(path)) {}

  std::string path_;
};

}  // namespace cmwatch
