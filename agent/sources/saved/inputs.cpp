#include "agent/sources/saved/inputs.h"

#include "agent/sources/saved/input_finder.h"
#include "agent/sources/saved/merged_stream.h"
#include "agent/sources/saved/recording_streams.h"
#include "agent/sources/saved/text_stream.h"

namespace cmwatch {
namespace {

using Streams = std::vector<std::unique_ptr<EventStream>>;

struct Run {
  ReadLog& log;
  std::size_t inputs_left = 0;  // not yet found to be of no known format
  std::uint32_t opened = 0;
};

// Opened when it is first read, so that a small file is closed again before the next one opens. If a file that the
// user did not name is no log, that is only worth a warning, unless none of them is.
class LogStream final : public EventStream {
 public:
  LogStream(FoundLog found, std::string host, Run& run) : found_(std::move(found)), host_(std::move(host)), run_(run) {}

  SavedEvent next() override {
    try {
      if (!stream_) {
        auto bytes = found_.opened ? std::move(found_.opened) : std::make_unique<ByteReader>(found_.file, run_.log);
        stream_ = open_text(std::move(bytes), host_, ++run_.opened, run_.log);
      }
      return stream_->next();
    } catch (const InputRefused&) {
      throw;
    } catch (const InputError& error) {
      if (found_.named || --run_.inputs_left == 0) throw;
      run_.log.warnings.add(std::string("skipped ") + error.what());
      return {};
    }
  }

 private:
  FoundLog found_;
  std::string host_;
  Run& run_;
  std::unique_ptr<EventStream> stream_;
};

// The first of the report's ways that has anything to say.
class SosreportStream final : public EventStream {
 public:
  SosreportStream(Sosreport report, std::string host, Run& run)
      : report_(std::move(report)), host_(std::move(host)), run_(run) {}

  SavedEvent next() override {
    if (chosen_) return chosen_->next();
    for (const auto& way : report_.ways) {
      Streams files;
      for (const InputFile& file : way) files.push_back(std::make_unique<LogStream>(FoundLog{file}, host_, run_));
      run_.inputs_left += files.size();
      chosen_ = std::make_unique<MergedStream>(std::move(files));
      const SavedEvent first = chosen_->next();
      if (first.event == nullptr) continue;
      run_.log.notes.add("Of a sosreport's journal, syslog and dmesg, the first that mentions RDMA is read.");
      return first;
    }
    return {};
  }

 private:
  Sosreport report_;
  std::string host_;
  Run& run_;
  std::unique_ptr<EventStream> chosen_;
};

// Keeps what was unpacked for as long as it is read.
class AllInputs final : public EventStream {
 public:
  AllInputs(const std::vector<std::string>& paths, ReadLog& log) : run_{log} {
    InputFinder found(unpacker_, run_.log);
    for (const std::string& path : paths) found.add(path);
    Streams streams;
    try {
      streams = open_recordings(found.traces, run_.log);
    } catch (const InputError& error) {
      throw InputError(unpacker_.in_user_terms(error.what()));
    }
    run_.inputs_left = streams.size() + found.logs.size() + found.sosreports.size();
    // Two files that name no host may come from two machines.
    const auto host = [alone = run_.inputs_left == 1](const std::string& name) { return alone ? "" : name; };
    for (FoundLog& one : found.logs) {
      const std::string name = host(one.file.path == "-" ? "-" : one.file.name);
      streams.push_back(std::make_unique<LogStream>(std::move(one), name, run_));
    }
    for (const Sosreport& report : found.sosreports) {
      streams.push_back(std::make_unique<SosreportStream>(report, host(report.name), run_));
    }
    merged_ = std::make_unique<MergedStream>(std::move(streams));
  }

  SavedEvent next() override {
    const SavedEvent saved = merged_->next();
    if (saved.event == nullptr) {
      run_.log.warnings.reword([&](const std::string& text) { return unpacker_.in_user_terms(text); });
    }
    return saved;
  }

 private:
  Unpacker unpacker_;
  Run run_;
  std::unique_ptr<EventStream> merged_;
};

}  // namespace

std::unique_ptr<EventStream> open_inputs(const std::vector<std::string>& paths, ReadLog& log) {
  return std::make_unique<AllInputs>(paths, log);
}

}  // namespace cmwatch
