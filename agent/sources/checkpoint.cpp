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

std::string path_of(const std::string& directory, const Checkpoint& checkpoint) {
  constexpr std::array kNames{"kernel", "lttng", "chunk", "connections", "qps"};  // in the variant's order
  return directory + "/checkpoint-" + kNames.at(checkpoint.index()) + ".json";
}

template <typename State>
Result<State> load(const std::string& directory) {
  const std::string path = path_of(directory, State{});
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

}  // namespace

Result<ProbeCursor> load_probe_checkpoint(const std::string& directory) { return load<ProbeCursor>(directory); }
Result<LttngCheckpoint> load_lttng_checkpoint(const std::string& directory) { return load<LttngCheckpoint>(directory); }
Result<ChunkCheckpoint> load_chunk_checkpoint(const std::string& directory) { return load<ChunkCheckpoint>(directory); }
Result<ConnectionsCheckpoint> load_connections_checkpoint(const std::string& directory) {
  return load<ConnectionsCheckpoint>(directory);
}
Result<QpCheckpoint> load_qp_checkpoint(const std::string& directory) { return load<QpCheckpoint>(directory); }

void save_checkpoint(DiskWorker& disk, const std::string& directory, const Checkpoint& checkpoint) {
  const auto state = std::visit([](const auto& each) { return nlohmann::json(each); }, checkpoint);
  const nlohmann::json stored{{"version", kVersion}, {"boot", boot_id()}, {"state", state}};
  const std::string path = path_of(directory, checkpoint);
  disk.post(path, [path, text = stored.dump() + "\n"] { static_cast<void>(replace_file(path, text)); });
}

void forget_lttng_checkpoint(const std::string& directory) { unlink(path_of(directory, LttngCheckpoint{}).c_str()); }

}  // namespace cmwatch
