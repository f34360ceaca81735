#include "agent/sources/checkpoint.h"

#include <nlohmann/json.hpp>

#include "probes/common/files.h"
#include "probes/common/procfs.h"

namespace cmwatch {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProbeCursor, instance, sequence)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StreamPosition, discarded, next_packet)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LttngCheckpoint, recording, processes, positions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChunkCheckpoint, chunk, events)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ConnectionsCheckpoint, established)

namespace {

constexpr int kVersion = 1;
constexpr const char* kProbeFile = "/checkpoint-kernel.json";
constexpr const char* kLttngFile = "/checkpoint-lttng.json";
constexpr const char* kChunkFile = "/checkpoint-chunk.json";
constexpr const char* kConnectionsFile = "/checkpoint-connections.json";
constexpr const char* kQpFile = "/checkpoint-qps.json";

template <typename State>
Result<State> load(const std::string& path) {
  const auto text = read_file(path, std::size_t{16} << 20);
  if (!text) return text.error().code == ENOENT ? Result<State>(State{}) : text.error();
  try {
    const auto stored = nlohmann::json::parse(*text);
    if (stored.at("version") != kVersion) return Error{"the checkpoint " + path + " is from a later release"};
    return stored.at("boot") == boot_id() ? stored.at("state").get<State>() : State{};
  } catch (const nlohmann::json::exception&) {
    return Error{"the checkpoint " + path + " is damaged"};
  }
}

void save(const std::string& path, const nlohmann::json& state) {
  const nlohmann::json stored{{"version", kVersion}, {"boot", boot_id()}, {"state", state}};
  static_cast<void>(replace_file(path, stored.dump() + "\n"));
}

}  // namespace

Result<ProbeCursor> load_probe_checkpoint(const std::string& directory) {
  return load<ProbeCursor>(directory + kProbeFile);
}
Result<LttngCheckpoint> load_lttng_checkpoint(const std::string& directory) {
  return load<LttngCheckpoint>(directory + kLttngFile);
}
Result<ChunkCheckpoint> load_chunk_checkpoint(const std::string& directory) {
  return load<ChunkCheckpoint>(directory + kChunkFile);
}
Result<ConnectionsCheckpoint> load_connections_checkpoint(const std::string& directory) {
  return load<ConnectionsCheckpoint>(directory + kConnectionsFile);
}
Result<QpCheckpoint> load_qp_checkpoint(const std::string& directory) {
  return load<QpCheckpoint>(directory + kQpFile);
}

void save_checkpoint(const std::string& directory, const ChunkCheckpoint& checkpoint) {
  save(directory + kChunkFile, checkpoint);
}
void save_checkpoint(const std::string& directory, const ConnectionsCheckpoint& checkpoint) {
  save(directory + kConnectionsFile, checkpoint);
}
void save_checkpoint(const std::string& directory, const QpCheckpoint& checkpoint) {
  save(directory + kQpFile, checkpoint);
}
void save_checkpoint(const std::string& directory, const ProbeCursor& cursor) { save(directory + kProbeFile, cursor); }
void save_checkpoint(const std::string& directory, const LttngCheckpoint& checkpoint) {
  save(directory + kLttngFile, checkpoint);
}

void forget_lttng_checkpoint(const std::string& directory) { unlink((directory + kLttngFile).c_str()); }

}  // namespace cmwatch
