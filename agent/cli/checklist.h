// What `cmwatch doctor` has found. A warning costs one signal. A failure leaves cmwatch or a job unable to work.
#pragma once

#include <string>
#include <vector>

namespace cmwatch {

class Checklist {
 public:
  struct Item {
    std::string_view result;
    std::string subject;
    std::string detail;
    std::string remedy{};
  };

  void ok(std::string_view subject, std::string detail) {
    items_.push_back({"ok", std::string(subject), std::move(detail)});
  }
  void warn(std::string_view subject, std::string detail, std::string remedy) {
    items_.push_back({"warn", std::string(subject), std::move(detail), std::move(remedy)});
  }
  void fail(std::string_view subject, std::string detail, std::string remedy) {
    items_.push_back({"FAIL", std::string(subject), std::move(detail), std::move(remedy)});
  }
  const std::vector<Item>& items() const { return items_; }

 private:
  std::vector<Item> items_;
};

// What a job would meet that ran as this process does: in its namespaces, and with its limits and libraries.
void check_job(Checklist& report);
// Traces one event, in a session of its own.
void check_lttng(Checklist& report);

}  // namespace cmwatch
