#include "exporters/http/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <new>

#include "probes/common/handle.h"

namespace cmwatch {

std::string gzip(std::string_view text) {
  constexpr int kGzipWrapper = 16;
  constexpr int kMemoryLevel = 8;
  z_stream zlib{};
  if (deflateInit2(&zlib, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + kGzipWrapper, kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  const Handle<z_stream, deflateEnd> deflater(&zlib);
  zlib.next_in = reinterpret_cast<const Bytef*>(text.data());
  zlib.avail_in = static_cast<uInt>(text.size());
  std::string packed;
  for (int status = Z_OK; status != Z_STREAM_END;) {
    constexpr uInt kBlock = 64 * 1024;
    packed.resize(zlib.total_out + kBlock);
    zlib.next_out = reinterpret_cast<Bytef*>(packed.data()) + zlib.total_out;
    zlib.avail_out = kBlock;
    status = deflate(&zlib, Z_FINISH);
    if (status != Z_OK && status != Z_STREAM_END) throw std::bad_alloc();
  }
  packed.resize(zlib.total_out);
  return packed;
}

}  // namespace cmwatch
