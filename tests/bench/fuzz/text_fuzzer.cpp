// Any bytes as a saved log or trace, through the trackers and into every format.
#include <sys/mman.h>

#include <nlohmann/json.hpp>

#include "agent/report/report_builder.h"
#include "agent/sources/saved/text_stream.h"
#include "exporters/report/render.h"
#include "probes/common/files.h"
#include "tests/bench/fuzz/fuzzer.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace cmwatch;
  const UniqueFd file(::memfd_create("input", MFD_CLOEXEC));
  require(write_all(file.get(), as_text(data, size)));
  const InputFile input{"/proc/self/fd/" + std::to_string(file.get()), "input"};
  ReadLog log;
  ReportBuilder builder({.timeline = true});
  try {
    const auto stream = open_text(std::make_unique<ByteReader>(input, log), "", 1, log);
    for (auto saved = stream->next(); saved.event != nullptr; saved = stream->next()) {
      builder.consume(saved.host, *saved.event);
    }
  } catch (const InputError&) {
    return 0;
  }
  if (size % 8 != 0) return 0;  // the report costs more than all the parsing
  const Report report = builder.finish();
  require(render_text(report).find('\x1b') == std::string::npos);
  require(render_html(report).find("<script") == std::string::npos);
  require(nlohmann::json::accept(render_json(report)));
  return 0;
}
