#include "agent/sources/lttng/ctf_reader.h"

#include <babeltrace2/babeltrace.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <optional>
#include <queue>

#include "agent/sources/lttng/ctf_salvage.h"
#include "agent/sources/scratch_directory.h"
#include "probes/common/files.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

// Graphs share component classes, whose reference counts are not atomic.
std::mutex library_mutex;

std::string take_error() {
  const Handle<const bt_error, bt_error_release> error(bt_current_thread_take_error());
  if (!error || bt_error_get_cause_count(error.get()) == 0) return "unknown error";
  return printable(bt_error_cause_get_message(bt_error_borrow_cause_by_index(error.get(), 0)));
}

const bt_component_class_source* find_ctf_source() {
  bt_logging_set_global_level(BT_LOGGING_LEVEL_NONE);
  // By path first: a search loads every plugin, and with them a Python interpreter. It stays loaded for good.
  const bt_plugin_set* plugins = nullptr;
  const bt_plugin* plugin = nullptr;
  const std::string path =
      in_portable_tree("lib/babeltrace2/plugins/babeltrace-plugin-ctf.so").value_or(BABELTRACE_CTF_PLUGIN);
  if (bt_plugin_find_all_from_file(path.c_str(), BT_FALSE, &plugins) == BT_PLUGIN_FIND_ALL_FROM_FILE_STATUS_OK) {
    plugin = bt_plugin_set_borrow_plugin_by_index_const(plugins, 0);
  } else {
    bt_current_thread_clear_error();
    bt_plugin_find("ctf", BT_TRUE, BT_TRUE, BT_TRUE, BT_TRUE, BT_FALSE, &plugin);
  }
  [[maybe_unused]] static const void* volatile const kept =
      plugins != nullptr ? static_cast<const void*>(plugins) : plugin;
  return plugin != nullptr ? bt_plugin_borrow_source_component_class_by_name_const(plugin, "fs") : nullptr;
}

}  // namespace

// src.ctf.fs into a sink of our own, with a port for each stream. It merges them itself: the stock muxer gives up
// on a whole trace for one event from another time namespace, or for one damaged stream.
class CtfReader::Graph {
 public:
  Graph(std::string trace, TraceClock clock) : trace_(std::move(trace)), decoder_(clock) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    const std::lock_guard lock(library_mutex);
    streams_.clear();
    decoder_.reset();
    graph_.reset();
  }

  Result<> open() {
    if (!path_exists(trace_ + "/metadata")) return errno_error("cannot read " + trace_ + "/metadata");
    auto built = build(trace_);
    if (built) return built;
    auto scratch = ScratchDirectory::create();
    if (!scratch) return built;
    warnings = salvage_trace(trace_, salvaged_.emplace(std::move(*scratch)).path());
    if (!build(salvaged_->path())) return built;
    if (warnings.empty()) warnings.push_back(trace_ + " has a damaged index, which was ignored");
    return {};
  }

  void read(std::vector<Event>& batch, std::size_t limit) {
    batch_ = &batch;
    limit_ = limit;
    filled_ = 0;
    if (!ended_ && bt_graph_run_once(graph_.get()) != BT_GRAPH_RUN_ONCE_STATUS_OK) {
      warnings.push_back("the rest of " + trace_ + " was skipped: " + take_error());
      ended_ = true;
    }
    batch.resize(filled_);
  }

  std::vector<std::string> warnings;
  std::string hostname;
  bool has_host_events = false;
  std::uint64_t discarded = 0;

 private:
  using Message = Handle<const bt_message, bt_message_put_ref>;
  using Head = std::pair<std::uint64_t, std::size_t>;  // a stream's next clock value, and its index

  struct Stream {
    Handle<bt_message_iterator, bt_message_iterator_put_ref> iterator;
    std::vector<std::pair<std::uint64_t, Message>> events;
    std::size_t next = 0;
    bool has_clock = false;
  };

  static Graph& of(bt_self_component_sink* self) {
    return *static_cast<Graph*>(bt_self_component_get_data(bt_self_component_sink_as_self_component(self)));
  }

  static bt_component_class_initialize_method_status on_initialize(bt_self_component_sink* self,
                                                                   bt_self_component_sink_configuration*,
                                                                   const bt_value*, void* data) noexcept {
    bt_self_component_set_data(bt_self_component_sink_as_self_component(self), data);
    for (std::size_t i = 0; i < of(self).streams_.size(); ++i) {
      if (bt_self_component_sink_add_input_port(self, std::to_string(i).c_str(), nullptr, nullptr) != 0) {
        return BT_COMPONENT_CLASS_INITIALIZE_METHOD_STATUS_ERROR;
      }
    }
    return BT_COMPONENT_CLASS_INITIALIZE_METHOD_STATUS_OK;
  }

  static bt_component_class_sink_consume_method_status on_consume(bt_self_component_sink* self) noexcept {
    try {
      of(self).consume(self);
      return BT_COMPONENT_CLASS_SINK_CONSUME_METHOD_STATUS_OK;
    } catch (const std::exception&) {
      return BT_COMPONENT_CLASS_SINK_CONSUME_METHOD_STATUS_MEMORY_ERROR;
    }
  }

  // The sink reads nothing that differs between versions of the message protocol.
  static bt_component_class_get_supported_mip_versions_method_status on_versions(
      bt_self_component_class_sink*, const bt_value*, void*, bt_logging_level,
      bt_integer_range_set_unsigned* versions) noexcept {
    return static_cast<bt_component_class_get_supported_mip_versions_method_status>(
        bt_integer_range_set_unsigned_add_range(versions, 0, std::min<std::uint64_t>(1, bt_get_maximal_mip_version())));
  }

  Result<> build(const std::string& path) {
    const std::lock_guard lock(library_mutex);
    static const bt_component_class_source* const source_class = find_ctf_source();
    if (source_class == nullptr) return Error{"babeltrace2's ctf plugin is missing: install babeltrace2"};
    const auto failed = [&] { return Error{"cannot read the trace " + trace_ + ": " + take_error()}; };

    const Handle<bt_value, bt_value_put_ref> parameters(bt_value_map_create());
    const Handle<bt_component_class_sink, bt_component_class_sink_put_ref> sink_class(
        bt_component_class_sink_create("cmwatch", on_consume));
    const Handle<bt_component_descriptor_set, bt_component_descriptor_set_put_ref> parts(
        bt_component_descriptor_set_create());
    bt_value* inputs = nullptr;
    std::uint64_t version = 0;
    if (!parameters || !sink_class || !parts ||
        bt_value_map_insert_empty_array_entry(parameters.get(), "inputs", &inputs) != 0 ||
        bt_value_array_append_string_element(inputs, path.c_str()) != 0 ||
        bt_component_class_sink_set_initialize_method(sink_class.get(), on_initialize) != 0 ||
        bt_component_class_sink_set_get_supported_mip_versions_method(sink_class.get(), on_versions) != 0 ||
        bt_component_descriptor_set_add_descriptor(
            parts.get(), bt_component_class_source_as_component_class_const(source_class), parameters.get()) != 0 ||
        bt_component_descriptor_set_add_descriptor(
            parts.get(), bt_component_class_sink_as_component_class_const(sink_class.get()), nullptr) != 0 ||
        bt_get_greatest_operative_mip_version(parts.get(), BT_LOGGING_LEVEL_NONE, &version) != 0) {
      return failed();
    }
    graph_.reset(bt_graph_create(version));
    const bt_component_source* source = nullptr;
    const bt_component_sink* sink = nullptr;
    if (!graph_ || bt_graph_add_source_component(graph_.get(), source_class, "trace", parameters.get(),
                                                 BT_LOGGING_LEVEL_NONE, &source) != 0) {
      return failed();
    }
    streams_.resize(bt_component_source_get_output_port_count(source));
    if (bt_graph_add_sink_component_with_initialize_method_data(graph_.get(), sink_class.get(), "events", nullptr, this,
                                                                BT_LOGGING_LEVEL_NONE, &sink) != 0) {
      return failed();
    }
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      if (bt_graph_connect_ports(graph_.get(), bt_component_source_borrow_output_port_by_index_const(source, i),
                                 bt_component_sink_borrow_input_port_by_index_const(sink, i), nullptr) != 0) {
        return failed();
      }
    }
    return {};
  }

  void skip_stream(std::size_t index) {
    warnings.push_back("the rest of stream " + std::to_string(index) + " of " + trace_ +
                       " was skipped: " + take_error());
  }

  // False at the end of the stream.
  bool refill(std::size_t index) {
    Stream& stream = streams_[index];
    stream.events.clear();
    stream.next = 0;
    while (stream.events.empty()) {
      bt_message_array_const messages = nullptr;
      std::uint64_t count = 0;
      const auto status = bt_message_iterator_next(stream.iterator.get(), &messages, &count);
      if (status < 0) skip_stream(index);
      if (status != BT_MESSAGE_ITERATOR_NEXT_STATUS_OK) return false;
      for (std::uint64_t i = 0; i < count; ++i) take(stream, Message(messages[i]));
    }
    return true;
  }

  void take(Stream& stream, Message message) {
    const bt_message_type type = bt_message_get_type(message.get());
    std::uint64_t lost = 0;
    if (type == BT_MESSAGE_TYPE_EVENT && stream.has_clock) {
      const bt_clock_snapshot* time = bt_message_event_borrow_default_clock_snapshot_const(message.get());
      stream.events.emplace_back(bt_clock_snapshot_get_value(time), std::move(message));
    } else if (type == BT_MESSAGE_TYPE_STREAM_BEGINNING) {
      stream.has_clock =
          bt_message_stream_beginning_borrow_stream_class_default_clock_class_const(message.get()) != nullptr;
    } else if (type == BT_MESSAGE_TYPE_DISCARDED_EVENTS &&
               bt_message_discarded_events_get_count(message.get(), &lost) == BT_PROPERTY_AVAILABILITY_AVAILABLE) {
      discarded += lost;
    }
  }

  void start(bt_self_component_sink* self) {
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      bt_message_iterator* iterator = nullptr;
      if (bt_message_iterator_create_from_sink_component(
              self, bt_self_component_sink_borrow_input_port_by_index(self, i), &iterator) != 0) {
        skip_stream(i);
        continue;
      }
      streams_[i].iterator.reset(iterator);
      if (refill(i)) heap_.emplace(streams_[i].events[0].first, i);
    }
  }

  // Into the batch's old events, whose strings have room already.
  void decode_next(Stream& stream) {
    const Message message = std::move(stream.events[stream.next++].second);
    if (filled_ == batch_->size()) batch_->emplace_back();
    if (!decoder_->decode(message.get(), (*batch_)[filled_])) return;
    if (filled_++ == 0) hostname = decoder_->hostname();
    has_host_events = has_host_events || decoder_->was_host_event();
  }

  void consume(bt_self_component_sink* self) {
    if (!std::exchange(started_, true)) start(self);
    while (!heap_.empty() && filled_ < limit_) {
      Head head = heap_.top();
      heap_.pop();
      Stream& stream = streams_[head.second];
      bool more = true;
      do {  // a CPU's events come in runs
        decode_next(stream);
        more = stream.next < stream.events.size() || refill(head.second);
        if (more) head.first = stream.events[stream.next].first;
      } while (more && filled_ < limit_ && (heap_.empty() || head <= heap_.top()));
      if (more) heap_.push(head);
    }
    ended_ = heap_.empty();
    if (ended_ && decoder_->too_new() > 0) {
      warnings.push_back(trace_ + " was written by a later cmwatch: skipped " + counted(decoder_->too_new(), "event"));
    }
  }

  std::string trace_;
  std::optional<ScratchDirectory> salvaged_;
  Handle<bt_graph, bt_graph_put_ref> graph_;
  std::optional<CtfDecoder> decoder_;
  std::vector<Stream> streams_;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heap_;
  std::vector<Event>* batch_ = nullptr;
  std::size_t limit_ = 0;
  std::size_t filled_ = 0;
  bool started_ = false;
  bool ended_ = false;
};

std::vector<std::string> find_traces(const std::string& path) {
  namespace fs = std::filesystem;
  std::vector<std::string> traces;
  std::error_code error;
  for (fs::recursive_directory_iterator at(path, fs::directory_options::skip_permission_denied, error), end;
       !error && at != end; at.increment(error)) {
    std::error_code ignored;
    if (at->path().filename() == "metadata" && at->is_regular_file(ignored)) traces.push_back(at->path().parent_path());
  }
  std::sort(traces.begin(), traces.end());
  return traces;
}

Result<CtfReader> CtfReader::open(const std::string& trace, TraceClock clock) {
  // libbabeltrace2 2.1 aborts the process on it.
  if (std::error_code error; std::filesystem::file_size(trace + "/metadata", error) == 0)
    return Error{"cannot read the trace " + trace + ": its metadata is empty"};
  auto graph = std::make_unique<Graph>(trace, clock);
  if (const auto opened = graph->open(); !opened) return opened.error();
  return CtfReader(std::move(graph));
}

CtfReader::CtfReader(std::unique_ptr<Graph> graph) : graph_(std::move(graph)) {}
CtfReader::CtfReader(CtfReader&&) noexcept = default;
CtfReader& CtfReader::operator=(CtfReader&&) noexcept = default;
CtfReader::~CtfReader() = default;

bool CtfReader::read(std::vector<Event>& batch, std::size_t limit) {
  graph_->read(batch, limit);
  return !batch.empty();
}

const std::vector<std::string>& CtfReader::warnings() const { return graph_->warnings; }
const std::string& CtfReader::hostname() const { return graph_->hostname; }
bool CtfReader::has_host_events() const { return graph_->has_host_events; }
std::uint64_t CtfReader::discarded_events() const { return graph_->discarded; }

}  // namespace cmwatch
