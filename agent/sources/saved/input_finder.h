// Finds the traces and the logs in the paths that were given: in directories, archives, bundles and sosreports.
#pragma once

#include <memory>
#include <set>

#include "agent/sources/saved/unpacker.h"

namespace cmwatch {

struct FoundLog {
  InputFile file;
  bool named = false;                    // by the user, rather than found in a directory or an archive
  std::unique_ptr<ByteReader> opened{};  // a pipe cannot be opened again
};

// One host's logs, kept in several ways with different clocks, so only one way may be counted.
struct Sosreport {
  std::string name;
  std::vector<std::vector<InputFile>> ways;  // the best first
};

class InputFinder {
 public:
  InputFinder(Unpacker& unpacker, ReadLog& log) : unpacker_(unpacker), log_(log) {}

  // Throws InputError.
  void add(const std::string& path);

  std::vector<std::string> traces;
  std::vector<FoundLog> logs;
  std::vector<Sosreport> sosreports;

 private:
  std::size_t found() const { return traces.size() + logs.size() + sosreports.size(); }
  void add_file(const InputFile& file, bool named);
  void add_directory(const std::string& path);
  void add_tree(FileTree tree, const std::string& name);
  void add_bundle(const FileTree& bundle, const std::string& name);
  void add_sosreport(const FileTree& report, const std::string& name);
  void pass_over_logs(const FileTree& tree);
  bool add_traces(const FileTree& tree);

  Unpacker& unpacker_;
  ReadLog& log_;
  std::set<std::string> seen_;
};

}  // namespace cmwatch
