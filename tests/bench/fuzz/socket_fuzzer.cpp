// Any bytes after the kernel probe's greeting, and in its place. What decodes must survive a round trip.
#include "agent/report/report_builder.h"
#include "probes/events/wire.h"
#include "tests/bench/fuzz/fuzzer.h"

namespace cmwatch {
namespace {

void decode(std::string_view greeting, std::string_view bytes) {
  ReportBuilder builder({});
  wire::Decoder decoder;
  decoder.feed(greeting);
  for (const auto piece : {bytes.substr(0, bytes.size() / 2), bytes.substr(bytes.size() / 2)}) {
    decoder.feed(piece);
    while (const auto frame = decoder.next()) {
      wire::Decoder again;
      again.feed(wire::encode_greeting(1) + wire::encode(frame->sequence, frame->event));
      const auto copy = again.next();
      require(copy && copy->sequence == frame->sequence && copy->event == frame->event);
      builder.consume("", frame->event);
    }
  }
  builder.finish();
}

}  // namespace
}  // namespace cmwatch

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  cmwatch::decode("", as_text(data, size));
  cmwatch::decode(cmwatch::wire::encode_greeting(1), as_text(data, size));
  return 0;
}
