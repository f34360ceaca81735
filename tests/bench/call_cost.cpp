// Run under the preload probe. Prints the nanoseconds of a bare call, of the wrapped call, of the one tracepoint
// that the wrapper emits, and of reading the clock.
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "probes/common/clock.h"
#include "probes/runtime/tracer.h"

namespace {

using namespace cmwatch;

constexpr int kRounds = 101;
constexpr int kBatch = 1000;
constexpr useconds_t kDrainTime = 10'000;  // a full buffer would make tracepoints look cheap

template <typename Action>
double time_batch(Action action) {
  const Nanos start = monotonic_now();
  for (int i = 0; i < kBatch; ++i) action();
  return static_cast<double>(monotonic_now() - start) / kBatch;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

void* symbol_of_loaded(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD);
  return handle != nullptr ? dlsym(handle, name) : nullptr;
}

}  // namespace

int main() {
  rdma_event_channel channel{};
  rdma_cm_id id{};
  id.channel = &channel;
  rdma_resolve_route(&id, 1);  // loads the probe and the provider

  const auto bare =
      reinterpret_cast<decltype(&rdma_resolve_route)>(symbol_of_loaded("libnull-rdmacm.so", "rdma_resolve_route"));
  const auto* provider = static_cast<const runtime::Provider*>(
      symbol_of_loaded(runtime::find_module("libcmwatch-provider.so"), "cmwatch_provider_1"));
  if (bare == nullptr || provider == nullptr) {
    std::fputs("call_cost: the preload probe did not load\n", stderr);
    return 1;
  }
  const runtime::Self self{static_cast<std::uint32_t>(getpid()), "call_cost", ""};
  const auto label = runtime::new_label(Origin::preload);
  const runtime::Record record{.kind = Kind::call, .code = number(Call::create_qp), .detail = 1, .value = 1};

  std::vector<double> bare_times;
  std::vector<double> wrapped_times;
  std::vector<double> tracepoint_times;
  std::vector<double> clock_times;
  for (int round = 0; round < kRounds; ++round) {
    bare_times.push_back(time_batch([&] { bare(&id, 1); }));
    wrapped_times.push_back(time_batch([&] { rdma_resolve_route(&id, 1); }));
    tracepoint_times.push_back(time_batch([&] { provider->emit(self, label, record); }));
    clock_times.push_back(time_batch(monotonic_now));
    usleep(kDrainTime);
  }
  std::printf("%f %f %f %f\n", median(bare_times), median(wrapped_times), median(tracepoint_times),
              median(clock_times));
}
