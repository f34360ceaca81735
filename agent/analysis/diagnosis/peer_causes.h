// Finds the fewest culprits that explain the most silences. Direct evidence comes first, then what many silences
// share, and last the single peer. What fails towards a victim is an effect of that victim's fault.
#pragma once

#include "agent/analysis/diagnosis/casework.h"

namespace cmwatch {

// After the causes of devices and hosts.
void find_peer_causes(Casework& work);

}  // namespace cmwatch
