// Whole files and directories, without exceptions.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "probes/common/handle.h"
#include "probes/common/result.h"

namespace cmwatch {

// Fails with EFBIG past `limit` bytes.
Result<std::string> read_file(const std::string& path, std::size_t limit = std::size_t{1} << 20);
// A one-line file without its newline; empty if it cannot be read.
std::string read_line(const std::string& path);
bool write_all(int fd, std::string_view bytes);
struct FileOptions {
  unsigned mode = 0644;
  bool is_durable = false;  // it must outlive a loss of power
};
// Readers see the old content or the new, never a part.
Result<> replace_file(const std::string& path, std::string_view content, FileOptions options = {});
// Sorted names; none if the directory cannot be read.
std::vector<std::string> list_directory(const std::string& path);
bool path_exists(const std::string& path);
// Held until the descriptor closes. Fails with EWOULDBLOCK if another process has it.
Result<UniqueFd> lock_file(const std::string& path);
// As far as `wanted` and the hard limit allow.
void raise_descriptor_limit(std::uint64_t wanted = UINT64_MAX);
// Past the hard limit too, if the process may. Returns the limit in bytes.
std::uint64_t raise_locked_memory_limit();
// The directory of the executable or library that holds `address`.
std::string directory_of_code(const void* address);
// Where the portable build has that file, if its launcher started this program.
std::optional<std::string> in_portable_tree(const std::string& path);

}  // namespace cmwatch
