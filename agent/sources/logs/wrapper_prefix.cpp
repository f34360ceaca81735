#include "agent/sources/logs/wrapper_prefix.h"

#include <tuple>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::size_t kLongestPrefix = 400;

bool is_rank(std::string_view text) {
  return !text.empty() && text.size() <= 6 && text.find_first_not_of(kDigits) == std::string_view::npos;
}

bool take(LogLine& line, std::size_t length, std::string_view rank, bool is_global = true) {
  line.message.remove_prefix(length);
  if (!rank.empty()) std::tie(line.rank, line.rank_is_global) = std::pair(rank, is_global);
  line.has_prefix = true;
  return true;
}

// "[1,3]<stdout>:", "[prterun-node7-4711@1,3]<stderr>:" or "[1,3][node7:4711]<stdout>:"
bool take_mpirun_tag(LogLine& line, std::string_view inside, std::string_view rest) {
  std::string_view host;
  if (rest.starts_with('[')) {
    host = until_any(rest.substr(1), ":]");
    rest = after(rest, "]");
  }
  const auto rank = inside.substr(inside.rfind(',') + 1);
  if (!rest.starts_with("<std") || !is_rank(rank) || !contains(rest.substr(0, 12), ">:")) return false;
  if (!host.empty()) line.host = host;
  return take(line, static_cast<std::size_t>(rest.data() - line.message.data()) + rest.find(">:") + 2, rank);
}

bool take_bracketed(LogLine& line) {
  const auto end = line.message.substr(0, kLongestPrefix).find(']');
  if (end == std::string_view::npos) return false;
  const auto inside = line.message.substr(1, end - 1);
  const auto rest = line.message.substr(end + 1);
  // kubectl logs --prefix: "[pod/NAME/CONTAINER] "
  if (inside.starts_with("pod/")) {
    line.host = line.pod = until_any(inside.substr(4), "/");
    return take(line, end + 1, {});
  }
  // MPICH's -prepend-rank: "[3] "
  if (is_rank(inside) && line.stamp.clock == Clock::none) return take(line, end + 1, inside);
  // torchrun's "[default3]:" and PyTorch's "[rank3]:"
  if (rest.starts_with(':')) {
    const auto name = inside.substr(0, inside.find_last_not_of(kDigits) + 1);
    const auto rank = inside.substr(name.size());
    return is_rank(rank) && !name.empty() && name.find_first_of(" :.") == name.npos &&
           take(line, end + 2, rank, name == "rank");
  }
  return !rest.starts_with(' ') && take_mpirun_tag(line, inside, rest);
}

}  // namespace

bool take_wrapper(LogLine& line) {
  const auto text = line.message;
  if (text.starts_with('[')) return take_bracketed(line);
  if (line.stamp.clock == Clock::boot) return false;
  // A container runtime's own file, after its time.
  if (line.stamp.clock == Clock::utc && (text.starts_with("stdout F ") || text.starts_with("stderr F "))) {
    return take(line, std::string_view("stdout F ").size(), {});
  }
  // srun -l: "3: ". One task may start several ranks.
  const auto rank = text.substr(0, text.find_first_not_of(kDigits));
  const auto rest = text.substr(rank.size());
  return is_rank(rank) && (rest.starts_with(": ") || rest == ":") && take(line, rank.size() + 1, rank, false);
}

}  // namespace cmwatch
