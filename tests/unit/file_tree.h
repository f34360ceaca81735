// Files that last as long as one test.
#pragma once

#include <fstream>

#include "agent/sources/scratch_directory.h"

namespace cmwatch {

class FileTree {
 public:
  const std::string& path() const { return directory_.path(); }
  void write(const std::string& file, const std::string& content) const {
    const auto whole = std::filesystem::path(path()) / file;
    std::filesystem::create_directories(whole.parent_path());
    std::ofstream(whole) << content;
  }

 private:
  ScratchDirectory directory_ = ScratchDirectory::create().or_throw();
};

}  // namespace cmwatch
