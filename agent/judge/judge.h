// Facts in, culprits out. It is a pure function, the same for one host live and for a thousand hosts' facts.
#pragma once

#include "agent/facts/place.h"
#include "agent/model/verdict.h"

namespace cmwatch {

struct Moment {
  Nanos now = 0;
  bool is_last = false;  // no more facts will come, so nothing waits for a relapse
};

struct Judgement {
  std::vector<Verdict> verdicts{};
  Nanos changes = kLatestTime;  // when the same facts would first give other verdicts
};

Judgement judge(const Placed& placed, Moment moment);

}  // namespace cmwatch
