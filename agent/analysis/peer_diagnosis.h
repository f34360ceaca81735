// Tells one dead peer from a host that can reach nobody.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "agent/analysis/ledger.h"

namespace cmwatch {

class PeerDiagnosis {
 public:
  explicit PeerDiagnosis(Ledger& ledger) : ledger_(ledger) {}

  void answered(const Subject& subject);
  // An attempt made at `asked` got no answer. That says nothing if the peer has answered another since.
  void silent(const Subject& subject, Nanos asked);

 private:
  struct Peer {
    Nanos last_silence = 0;
    std::uint64_t silences = 0;
    bool reported = false;
  };
  struct Device {
    std::map<std::string, Peer, std::less<>> silent_peers;
    std::optional<Nanos> last_answer;
    std::optional<Nanos> reported_all;
  };

  Device& device_of(const Subject& subject);
  bool answered_after(const std::string& address, Nanos time) const;

  Ledger& ledger_;
  std::map<std::string_view, Device> devices_;  // by label, so it is bounded
  std::optional<Nanos> last_answer_;
  // When each address last answered. When `recent_answers_` is full it replaces `older_answers_`.
  std::unordered_map<std::string, Nanos> recent_answers_;
  std::unordered_map<std::string, Nanos> older_answers_;
};

}  // namespace cmwatch
