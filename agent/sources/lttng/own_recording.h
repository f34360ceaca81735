// The LTTng session of one `cmwatch run`, and a session daemon for it if none is there.
#pragma once

#include <optional>
#include <string>

#include "agent/sources/scratch_directory.h"

namespace cmwatch {

class OwnRecording {
 public:
  // Without `output`, the recording goes when this does. Sets the variables that lead a child to the session.
  explicit OwnRecording(const std::optional<std::string>& output);
  OwnRecording(const OwnRecording&) = delete;
  OwnRecording& operator=(const OwnRecording&) = delete;
  ~OwnRecording();

  const std::string& path() const { return path_; }
  // Ends the session, with its last events on disk.
  void finish();
  // True if no traced process ever made a CM call.
  bool empty() const;

 private:
  OwnRecording() : scratch_(ScratchDirectory::create().or_throw()) {}

  ScratchDirectory scratch_;
  std::string path_;
  std::string session_;
  bool private_daemon_ = false;
};

}  // namespace cmwatch
