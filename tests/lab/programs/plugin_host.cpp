// plugin_host PLUGIN ADDRESS PORT [bound]: reaches librdmacm only through an RTLD_LOCAL plugin, as UCX does.
// With "bound", librdmacm's calls to itself bypass LD_PRELOAD, as in a build with -Bsymbolic.
#include <dlfcn.h>

#include "tests/lab/programs/scenario.h"

int main(int argc, char** argv) {
  CHECK(argc >= 4);
  if (argc > 4) CHECK(dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND) != nullptr);
  void* plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  CHECK(plugin != nullptr);
  reinterpret_cast<void (*)(const char*, const char*)>(dlsym(plugin, "connect_to_self"))(argv[2], argv[3]);
  return dlclose(plugin);
}
