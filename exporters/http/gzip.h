// Compression for pages that are made afresh for each request.
#pragma once

#include <string>
#include <string_view>

namespace cmwatch {

// At zlib's fastest level. Throws std::bad_alloc if zlib fails.
std::string gzip(std::string_view text);

}  // namespace cmwatch
