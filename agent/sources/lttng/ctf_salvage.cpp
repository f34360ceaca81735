#include "agent/sources/lttng/ctf_salvage.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "agent/sources/lttng/ctf_packet.h"
#include "probes/common/files.h"

namespace cmwatch {
namespace {

constexpr std::uint64_t kPage = 4096;  // packets are padded to pages

// Returns what was wrong with the file, if anything.
std::string copy_sound_packets(const std::string& from, const std::string& to) {
  std::ifstream in(from, std::ios::binary | std::ios::ate);
  if (!in) return "cannot be read";
  const auto size = static_cast<std::uint64_t>(in.tellg());
  std::ofstream out(to, std::ios::binary);
  std::uint64_t skipped = 0;
  std::string packet;
  for (std::uint64_t offset = 0; offset < size;) {
    PacketHeader header{};
    in.clear();
    in.seekg(static_cast<std::streamoff>(offset));
    if (!in.read(reinterpret_cast<char*>(&header), sizeof header) || !header.sound()) {
      skipped += std::min(kPage, size - offset);
      offset += kPage;
      continue;
    }
    const std::uint64_t whole = header.packet_bits / 8;
    const std::uint64_t present = std::min(whole, size - offset);
    packet.assign(present, '\0');  // padding would complete a cut event with zeros
    header.packet_bits = 8 * present;
    in.read(packet.data() + sizeof header, static_cast<std::streamsize>(present - sizeof header));
    header.content_bits = std::min(std::uint64_t{header.content_bits}, 8 * present);
    std::memcpy(packet.data(), &header, sizeof header);
    out << packet;
    if (present < whole) return "is cut short at byte " + std::to_string(size);
    offset += whole;
  }
  return skipped == 0 ? "" : "has " + std::to_string(skipped) + " damaged bytes, which were skipped";
}

// The size of the sound packets at the start of a stream file, up to one whose content is larger than `most_bits`.
std::uint64_t leading_packet_bytes(const std::string& stream, std::uint64_t most_bits = UINT64_MAX) {
  const UniqueFd file{open(stream.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW)};
  std::uint64_t offset = 0;
  PacketHeader header{};
  while (pread(file.get(), &header, sizeof header, static_cast<off_t>(offset)) == sizeof header && header.sound() &&
         header.content_bits <= most_bits) {
    offset += header.packet_bits / 8;
  }
  return offset;
}

}  // namespace

std::uint64_t leading_empty_bytes(const std::string& stream) {
  return leading_packet_bytes(stream, 8 * sizeof(PacketHeader));
}

bool has_whole_packets(const std::string& trace) {
  return std::ranges::all_of(list_directory(trace), [&](const std::string& name) {
    const std::string path = trace + "/" + name;
    std::error_code error;
    const std::uint64_t size = std::filesystem::file_size(path, error);
    return error || name == "metadata" || name.starts_with('.') || leading_packet_bytes(path) == size;
  });
}

std::vector<std::string> salvage_trace(const std::string& trace, const std::string& copy) {
  namespace fs = std::filesystem;
  std::vector<std::string> problems;
  for (const std::string& file : list_directory(trace)) {
    const fs::path from = fs::path(trace) / file;
    std::error_code error;
    if (file.starts_with('.') || !fs::is_regular_file(from, error)) continue;
    if (file == "metadata") {
      fs::copy_file(from, fs::path(copy) / file, error);
    } else if (const std::string problem = copy_sound_packets(from, fs::path(copy) / file); !problem.empty()) {
      problems.push_back(from.string() + " " + problem);
    }
  }
  return problems;
}

}  // namespace cmwatch
