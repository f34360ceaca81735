#include "agent/sources/saved/recording_streams.h"

#include <sched.h>

#include <algorithm>
#include <set>

#include "agent/sources/lttng/chunk_losses.h"
#include "agent/sources/saved/chunk_reader.h"
#include "agent/sources/saved/replay_order.h"
#include "probes/events/text.h"

namespace cmwatch {
namespace {

struct ReadAhead {
  std::size_t chunks = 1;
  std::size_t batches = 0;  // of each chunk
};

// A batch job or a container may have few of the machine's.
std::size_t usable_processors() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return std::thread::hardware_concurrency();
  return static_cast<std::size_t>(CPU_COUNT(&allowed));
}

// Shares the processors, and a fixed amount of memory, among so many series.
ReadAhead read_ahead_for_each_of(std::size_t series) {
  constexpr std::size_t kEventsInFlight = 131'072;
  constexpr std::size_t kMaxThreads = 64;
  series = std::max<std::size_t>(series, 1);
  const std::size_t processors = std::min<std::size_t>(usable_processors(), 8);
  const std::size_t chunks = std::max<std::size_t>(processors / series, 2);
  if (processors < 2 || series * chunks > kMaxThreads) return {};
  return {chunks, kEventsInFlight / ChunkReader::kBatchSize / (series * chunks)};
}

// Other threads open and decode the chunks that come next.
class SeriesStream final : public EventStream {
 public:
  SeriesStream(ChunkSeries chunks, ReadAhead ahead, ReadLog& log)
      : chunks_(std::move(chunks)), ahead_(ahead), log_(log) {
    open_more();
  }

  // Reads up to the first event, which tells whose series this is.
  void start() { read_batch(); }
  const std::string& host() const { return host_; }
  bool has_host_events() const { return has_host_events_; }
  bool readable() const { return readable_; }
  const std::string& failure() const { return failure_; }

  // An agent records its own coverage, and the losses of the applications' session. A plain session has neither.
  void set_host_has_agent(bool has_agent) {
    has_agent_ = has_agent;
    if (!has_agent && !events_.empty()) {
      events_.insert(events_.begin(), coverage_event(events_.front().time, Source::lttng, true));
    }
  }

  SavedEvent next() override {
    for (;;) {
      if (position_ == events_.size()) {
        if (auto loss = take_loss()) return hand_out(*loss);
        read_batch();
      }
      const Event* event = position_ < events_.size() ? &events_[position_] : nullptr;
      if (!exits_.empty() && (event == nullptr || due(exits_.front()) < event->time)) {
        const Event exit = exits_.front();
        exits_.pop_front();
        return hand_out(exit);
      }
      if (event == nullptr) {
        auto loss = take_loss();
        return loss ? hand_out(*loss) : SavedEvent{};
      }
      ++position_;
      time_ = event->time;
      if (!event->is<ProcessExited>()) return {host_, event, due(*event)};
      exits_.push_back(*event);
    }
  }

 private:
  Nanos due(const Event& event) const {
    if (!has_agent_ || !lags(event)) return event.time;
    return event.time + kApplicationLag + (event.is<ProcessExited>() ? 1 : 0);
  }

  SavedEvent hand_out(const Event& event) {
    handed_out_ = event;
    return {host_, &handed_out_, due(handed_out_)};
  }

  void open_more() {
    while (open_.size() < ahead_.chunks && next_chunk_ < chunks_.size()) {
      open_.emplace_back(std::move(chunks_[next_chunk_++]), ahead_.batches, spares_);
    }
  }

  void read_batch() {
    position_ = 0;
    do {
      std::vector<Event> used = std::exchange(events_, {});
      if (open_.empty()) return;
      spares_.put(std::move(used));
      Batch batch = open_.front().next();
      events_ = std::move(batch.events);
      if (!events_.empty()) host_ = batch.host;
      has_host_events_ = has_host_events_ || batch.has_host_events;
      readable_ = readable_ || batch.readable;
      if (batch.finished) finish_chunk(*batch.finished, batch);
    } while (events_.empty());
  }

  void finish_chunk(const Chunk& chunk, const Batch& last) {
    open_.pop_front();
    open_more();
    for (const auto& warning : last.warnings) log_.warnings.add(last.readable ? warning : "skipped: " + warning);
    if (!last.readable) failure_ = last.warnings.front();
    const Losses losses = losses_.account(chunk.path, false);
    lost_events_ += losses.indexed ? losses.events : last.discarded;
    lost_packets_ += losses.packets;
    log_.advance(chunk.bytes);
  }

  std::optional<Event> take_loss() {
    if (has_agent_ && !has_host_events_) return std::nullopt;
    if (const auto events = std::min<std::uint64_t>(std::exchange(lost_events_, 0), kLatestTime); events > 0) {
      return loss_event(time_, Source::lttng, static_cast<std::int64_t>(events), "the session's buffers were full");
    }
    const auto packets = std::exchange(lost_packets_, 0);
    if (packets == 0) return std::nullopt;
    return loss_event(time_, Source::lttng, 0, "the trace lacks " + counted(packets, "packet"));
  }

  ChunkSeries chunks_;
  ReadAhead ahead_;
  std::size_t next_chunk_ = 0;
  SpareBatches spares_;
  std::deque<ChunkReader> open_;
  ReadLog& log_;
  ChunkLosses losses_;
  std::vector<Event> events_;
  std::size_t position_ = 0;
  std::deque<Event> exits_;
  Event handed_out_;
  std::string host_;
  std::string failure_;
  Nanos time_ = 0;
  std::uint64_t lost_events_ = 0;
  std::uint64_t lost_packets_ = 0;
  bool has_host_events_ = false;
  bool has_agent_ = false;
  bool readable_ = false;
};

}  // namespace

std::vector<std::unique_ptr<EventStream>> open_recordings(const std::vector<std::string>& traces, ReadLog& log) {
  auto all_series = sort_into_series(traces);
  const auto ahead = read_ahead_for_each_of(all_series.size());
  std::vector<std::unique_ptr<SeriesStream>> streams;
  for (auto& series : all_series) {
    for (const Chunk& chunk : series) log.bytes_in_all += chunk.bytes;
    streams.push_back(std::make_unique<SeriesStream>(std::move(series), ahead, log));
  }
  std::set<std::string> hosts_with_agent;
  for (const auto& stream : streams) {
    stream->start();
    if (stream->has_host_events()) hosts_with_agent.insert(stream->host());
  }
  if (!streams.empty() && std::none_of(streams.begin(), streams.end(), [](const auto& s) { return s->readable(); })) {
    throw InputError(streams.front()->failure());
  }
  for (const auto& stream : streams) stream->set_host_has_agent(hosts_with_agent.contains(stream->host()));
  return {std::make_move_iterator(streams.begin()), std::make_move_iterator(streams.end())};
}

}  // namespace cmwatch
