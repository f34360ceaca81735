#include "probes/dialects/stack_reader.h"

#include <algorithm>
#include <span>

#include "probes/dialects/words.h"

namespace cmwatch::dialect {
namespace {

using Frame = StackReader::Frame;
using Frames = std::span<const Frame>;

constexpr std::size_t kMaxFrames = 64;
constexpr std::size_t kMaxText = 4096;
// Other messages may fall inside a report: many before its first frame, few between two frames.
constexpr int kMaxLinesBeforeStack = 24;
constexpr int kMaxLinesInsideStack = 4;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

bool sleeps(const Frame& frame) {
  return contains_any(frame.function, {"schedule", "mutex_lock", "wait_for_com", "switch_to", "rwsem_", "down_read",
                                       "down_write", "msleep"});
}

// By name too, since the core may be built in.
bool is_core(const Frame& frame) {
  return is_one_of(frame.module, {"ib_cm", "iw_cm", "rdma_cm", "rdma_ucm", "ib_core", "ib_uverbs"}) ||
         (frame.module.empty() && is_one_of(frame.function, {"cm_destroy_id", "ib_destroy_cm_id", "rdma_destroy_id",
                                                             "_destroy_id", "cma_remove_one", "ib_uverbs_remove_one"}));
}

bool runs_handlers(const Frame& frame) {
  return is_one_of(frame.function, {"cma_cm_event_handler", "cma_ib_handler", "cma_ib_req_handler", "cma_req_handler",
                                    "cma_work_handler", "cma_iw_handler", "iw_conn_req_handler", "addr_handler"});
}

bool waits_in_cm_destroy(const Frame& frame) {
  return is_one_of(frame.function, {"cm_destroy_id", "ib_destroy_cm_id"});
}

// The module that called the core. None where the core acts for a process.
std::string caller_in(Frames frames) {
  for (auto at = std::find_if(frames.begin(), frames.end(), is_core); at != frames.end(); ++at) {
    if (at->module == "rdma_ucm") break;
    if (!at->module.empty() && !is_core(*at)) return at->module;
  }
  return {};
}

Sign sign_of(Frames frames, std::size_t waiting) {
  const std::string& function = frames[waiting].function;
  if (function == "rdma_destroy_id") {
    // It takes the handler's mutex first. Before 5.9 it also waits for the id's references itself.
    const auto completes = [](const Frame& frame) { return contains(frame.function, "wait_for_com"); };
    if (std::ranges::any_of(frames.first(waiting), completes)) return Sign::destroy_waits_for_references;
    return std::ranges::any_of(frames, runs_handlers) ? Sign::destroy_in_handler : Sign::destroy_waits_for_handler;
  }
  if (function == "_destroy_id") return Sign::destroy_waits_for_references;
  if (is_one_of(function, {"cma_remove_one", "cma_process_remove"})) return Sign::removal_waits_for_ids;
  if (is_one_of(function, {"ib_uverbs_remove_one", "disable_device"})) return Sign::removal_waits_for_users;
  return Sign::blocked_in_core;
}

}  // namespace

// A crash also names a function in its first lines, and in its registers.
bool StackReader::is_frame(std::string_view line) {
  return contains(after(line, "+0x"), "/0x") && !contains_any(line, {"RIP", "WARNING:", "pc :", "lr :", "NIP "});
}

bool StackReader::is_header(std::string_view line) { return contains(after(line, "INFO: task "), " for more than "); }

bool StackReader::read(const LogEntry& entry, Output& out) {
  const auto line = entry.message;
  if (is_frame(line)) return read_frame(entry, out);
  if (is_header(line)) {
    open(entry, out);
    read_header(after(line, "INFO: task "));
    return true;
  }
  if (contains_any(line, {"Call Trace:", "Call trace:"})) {
    if (!stack_ || !stack_->frames.empty()) open(entry, out);
    stack_->has_title = true;
    return true;
  }
  if (!stack_) return false;
  if (const auto pid = leading_number<std::uint32_t>(after(line, " tgid:")); pid && stack_->frames.empty()) {
    stack_->task.pid = *pid;
  }
  const int most = stack_->frames.empty() ? kMaxLinesBeforeStack : kMaxLinesInsideStack;
  if (contains(line, "</TASK>") || ++stack_->other_lines > most) flush(out);
  return false;
}

void StackReader::open(const LogEntry& entry, Output& out) {
  flush(out);
  stack_ = std::make_unique<Stack>(Stack{{.time = entry.time, .origin = Origin::kmsg}, entry.tag});
}

// "kworker/u8:2:123 blocked for more than 120 seconds."
void StackReader::read_header(std::string_view header) {
  const auto task = header.substr(0, header.rfind(" blocked "));
  const auto colon = task.rfind(':');
  if (colon == std::string_view::npos) return;
  stack_->task.pid = stack_->task.tid = leading_number<std::uint32_t>(task.substr(colon + 1)).value_or(0);
  stack_->task.process = printable(task.substr(0, colon), 64);
  stack_->blocked_seconds = std::clamp(number_after(header, " for more than ").value_or(0), 0, 1'000'000'000);
}

// " [<ffffffffc0a1>] ? cm_destroy_id.isra.0+0x1c/0x5f0 [ib_cm 3f2a]"; all but the function is optional.
bool StackReader::read_frame(const LogEntry& entry, Output& out) {
  if (!stack_) open(entry, out);
  stack_->other_lines = 0;
  const auto start = entry.message.find_last_of(" \t]", entry.message.find("+0x")) + 1;
  if (contains(entry.message.substr(0, start), "?")) return true;  // left over from an earlier call
  auto text = entry.message.substr(start);
  if (text.starts_with('.')) text.remove_prefix(1);
  const auto function = until_any(text, ".+");
  if (stack_->text.size() < kMaxText) stack_->text.append(printable(text)).append("\n");
  if (stack_->frames.size() < kMaxFrames) {
    stack_->frames.push_back({printable(function, 64), printable(until_any(after(text, " ["), " ]"), 64)});
  }
  if (function == "ret_from_fork" || function.starts_with("entry_SYSCALL")) flush(out);
  return true;
}

void StackReader::flush(Output& out) {
  const auto stack = std::move(stack_);
  if (!stack || !std::ranges::any_of(stack->frames, is_core)) return;
  const Frames frames = stack->frames;
  const Frame& core = *std::find_if(frames.begin(), frames.end(), is_core);
  if (stack->has_title && stack->blocked_seconds == 0 && !std::ranges::any_of(frames, sleeps)) {
    return out.listener.on_unread("the stack of a warning or a crash passes through " + core.function);
  }
  const std::string caller = caller_in(frames);
  if (std::ranges::any_of(frames, waits_in_cm_destroy)) {
    stack->task.payload = LoggedHungTask{stack->blocked_seconds * kSecond, caller, stack->text};
    return out.event(stack->task, stack->tag);
  }
  const auto waiting = std::find_if_not(frames.begin(), frames.end(), sleeps);
  if (waiting == frames.end()) return;
  const Sign sign = sign_of(frames, static_cast<std::size_t>(waiting - frames.begin()));
  // A dump of all tasks has many that only wait for an event.
  if (sign == Sign::blocked_in_core && stack->blocked_seconds == 0) {
    if (contains_any(core.function, {"get_event", "event_read", "_poll"})) return;
    return out.listener.on_unread("a task's stack passes through " + core.function);
  }
  if (stack->task.process.empty()) stack->task.process = caller;
  const std::string place = waiting->function + (&*waiting == &core ? "" : ", called by " + core.function);
  stack->task.payload =
      LoggedSign{.sign = sign, .status = stack->blocked_seconds, .words = SignWords{place, caller, {}}.joined()};
  out.event(stack->task, stack->tag);
}

}  // namespace cmwatch::dialect
