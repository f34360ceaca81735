// The ids that are bound and have no peer. The kernel traces the bind and not the listen, so until netlink says
// otherwise each one is taken for a listener.
#pragma once

#include <optional>
#include <set>

#include "agent/analysis/identity/connection.h"

namespace cmwatch {

class Listeners {
 public:
  explicit Listeners(Ledger& ledger) : ledger_(ledger) {}

  void bound(const Event& event);
  void listed(const Event& event);
  // The id turned out to be a client that chose its own source.
  std::optional<Subject> take(const SocketAddress& address);
  void told_of_removal(const SocketAddress& address);
  // Returns whose it was.
  Subject destroyed(const Event& event);
  // Whom a request may have met at `when`. It has no owner and port 0 if several were closing.
  const Subject* closing_at(Nanos when) const;
  // Returns how many listened there.
  std::size_t device_removed(const Name& device);
  // The owner of whatever listens on `address`, wildcards included.
  const Subject* owner_of(const SocketAddress& address) const;
  // Of the devices that the dump covered.
  void drop_unlisted(Nanos dump, const std::function<bool(const Name&)>& covered);
  void rename_device(const Name& from, const Name& to);
  void clear();
  void describe(Snapshot& snapshot) const;

 private:
  struct Listener {
    Subject subject;
    std::set<Name> devices;  // a wildcard listens on each device through a hidden id
    std::uint64_t serial = 0;
    Nanos seen = 0;
    int hidden_destroys = 0;
    int absences = 0;
    bool listens = true;
  };

  Listener& add(const Event& event);

  Ledger& ledger_;
  std::unordered_map<SocketAddress, Listener> by_address_;
  std::optional<Subject> closing_;
  Nanos closing_since_ = 0;
};

}  // namespace cmwatch
