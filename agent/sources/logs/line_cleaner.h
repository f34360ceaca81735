// Undoes what terminals, mail programs and web pages do to a line.
#pragma once

#include <string>
#include <string_view>

namespace cmwatch {

struct CleanLine {
  std::string_view text;  // trimmed; points into the line or into the scratch string
  unsigned quote_depth = 0;
};

CleanLine clean_line(std::string_view line, std::string& scratch);

}  // namespace cmwatch
