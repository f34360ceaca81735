// The events of any number of hosts in, one report out. Each host has an Analyzer of its own, as it has live.
#pragma once

#include <memory>
#include <string_view>

#include "agent/report/inquiry.h"

namespace cmwatch {

class ReportBuilder {
 public:
  explicit ReportBuilder(AnalysisOptions options);
  ~ReportBuilder();

  void consume(std::string_view host, const Event& event);
  // One that an agent stored.
  void add(Fact fact);
  // The addresses that stored failures point at, and that no host is known to have.
  std::vector<Address> unplaced_peers() const;
  // Once, at the end of the input. The caller adds the inputs and its own remarks.
  Report finish(const Inquiry& inquiry = {});

 private:
  struct Shared;
  class Host;

  AnalysisOptions options_;
  std::unique_ptr<Shared> shared_;
  std::map<std::string, std::unique_ptr<Host>, std::less<>> hosts_;
};

}  // namespace cmwatch
