// A device counts the packets that it sends again, and not where they were lost. Several hosts' counts show that.
#pragma once

#include "agent/analysis/diagnosis/casework.h"

namespace cmwatch {

// Joins the verdicts on loss that share a peer or a path, and says where the packets go missing.
void locate_losses(Casework& work);

}  // namespace cmwatch
