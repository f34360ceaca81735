#include "probes/kernel/kernel_symbols.h"

#include <sys/stat.h>

#include <fstream>

#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch::kernel {

std::uint64_t module_generation(std::string_view module) {
  struct stat info {};
  return ::stat(std::string("/sys/module/").append(module).c_str(), &info) == 0 ? info.st_ino : 0;
}

bool kernel_has_function(std::string_view function) {
  std::ifstream symbols("/proc/kallsyms");
  const std::string marker = std::string(" ").append(function);
  for (std::string line; std::getline(symbols, line);) {
    const auto at = line.find(marker);
    if (at != std::string::npos && until_any(std::string_view(line).substr(at + 1), ".\t") == function) return true;
  }
  return false;
}

bool is_locked_down() { return contains(read_line("/sys/kernel/security/lockdown"), "[confidentiality]"); }

ModuleMap::ModuleMap(std::string_view modules) {
  while (!modules.empty()) {
    auto line = take_until(modules, '\n');
    const auto address = leading_number<std::uint64_t>(after(line, " 0x"), 16).value_or(0);
    const std::string module(take_until(line, ' '));
    if (address != 0) by_address_[address] = {module, leading_number<std::uint64_t>(line).value_or(0)};
  }
}

// The size includes data that newer kernels keep elsewhere, so ranges overlap: the nearest start wins.
std::string ModuleMap::module_at(std::uint64_t address) const {
  auto next = by_address_.upper_bound(address);
  if (next == by_address_.begin()) return {};
  const auto& [start, module] = *--next;
  return address - start < module.size ? module.name : std::string{};
}

}  // namespace cmwatch::kernel
