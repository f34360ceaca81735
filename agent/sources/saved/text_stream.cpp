#include "agent/sources/saved/text_stream.h"

#include <set>

#include "agent/sources/saved/text_parser.h"

namespace cmwatch {
namespace {

// A file with fewer events is read at once, and gives up its descriptor and its buffers. So thousands can be merged.
constexpr std::size_t kEventsAhead = 1024;

class TextStream final : public EventStream {
 public:
  TextStream(std::unique_ptr<ByteReader> bytes, std::string default_host, std::uint32_t input_number, ReadLog& log)
      : default_host_(std::move(default_host)),
        input_number_(input_number),
        parser_(std::make_unique<TextParser>(
            std::move(bytes), log,
            [this](const std::string& host, const Event& event, int depth) { queue(host, event, depth); })) {}

  SavedEvent next() override {
    if (position_ == ready_.size()) {
      for (const Ready& done : ready_) {
        if (const auto* sign = done.event.as<LoggedSign>()) sign->words.forget_if_unshared();
      }
      ready_.clear();
      position_ = 0;
      while (parser_ && ready_.size() < (started_ ? 1 : kEventsAhead)) {
        if (!parser_->read_block()) parser_.reset();
      }
      started_ = true;
      if (ready_.empty()) return {};
    }
    const Ready& ready = ready_[position_++];
    return {*ready.host, &ready.event, ready.event.time, ready.copy};
  }

 private:
  struct Ready {
    const std::string* host;
    Event event;
    std::uint64_t copy;
  };

  void queue(const std::string& host, const Event& event, int quote_depth) {
    const std::uint64_t copy = std::uint64_t{input_number_} << 32 | static_cast<std::uint32_t>(quote_depth + 1);
    ready_.push_back({host.empty() ? &default_host_ : &*hosts_.insert(host).first, event, quote_depth < 0 ? 0 : copy});
  }

  std::string default_host_;
  std::uint32_t input_number_;
  std::set<std::string> hosts_;  // they outlive the parser
  std::vector<Ready> ready_;
  std::size_t position_ = 0;
  bool started_ = false;
  std::unique_ptr<TextParser> parser_;
};

}  // namespace

std::unique_ptr<EventStream> open_text(std::unique_ptr<ByteReader> bytes, std::string default_host,
                                       std::uint32_t input_number, ReadLog& log) {
  return std::make_unique<TextStream>(std::move(bytes), std::move(default_host), input_number, log);
}

}  // namespace cmwatch
