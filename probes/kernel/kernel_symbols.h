// What the running kernel has loaded.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace cmwatch::kernel {

// Differs for each load of the module; 0 if it is not loaded, and for most built-in code.
std::uint64_t module_generation(std::string_view module);
// True for a compiler's clone of the function too. Reads all of /proc/kallsyms, which is slow.
bool kernel_has_function(std::string_view function);
// So far that not even root may trace.
bool is_locked_down();
inline constexpr const char* kLockedDown = "lockdown=confidentiality forbids tracing";

class ModuleMap {
 public:
  // From the text of /proc/modules.
  explicit ModuleMap(std::string_view modules);
  // Empty if the address is in no module, or if the kernel hides addresses from us.
  std::string module_at(std::uint64_t address) const;

 private:
  struct Module {
    std::string name;
    std::uint64_t size = 0;
  };
  std::map<std::uint64_t, Module> by_address_;
};

}  // namespace cmwatch::kernel
