// The built-in dialects, with a site's own rule files before them.
#pragma once

#include "probes/dialects/dialects.h"

namespace cmwatch {

// Reads /etc/cmwatch/dialects.d/*.json, or those of $CMWATCH_DIALECTS, once. Throws InputRefused.
const dialect::Dialects& site_dialects();

}  // namespace cmwatch
