#include "agent/model/fact.h"

namespace cmwatch {
std::size_t QpList::size() const {
  std::size_t qps = 0;
  for (const OwnedQps& owned : owners) qps += owned.qps.size();
  return qps;
}

Subject Fact::subject() const {
  const bool own = is_about_own_listener(kind);
  return {Endpoint(source, own ? service : 0), Endpoint(peer, own || peer.empty() ? 0 : service), device, port, owner};
}

Fact fact_about(FactKind kind, const Subject& subject, Nanos time) {
  return {.kind = kind,
          .grade = subject.owner.is_claim ? Grade::claimed : Grade::traced,
          .device = subject.device,
          .port = subject.port,
          .source = subject.source.host(),
          .peer = subject.destination.host(),
          .service = (is_about_own_listener(kind) ? subject.source : subject.destination).port(),
          .owner = subject.owner,
          .begin = time,
          .known = time,
          .last = time};
}

}  // namespace cmwatch
