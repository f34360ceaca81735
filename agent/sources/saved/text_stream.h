// A file of text: a kernel log in any of its forms, the text of a trace, or a mail that holds both.
#pragma once

#include "agent/sources/saved/event_stream.h"

namespace cmwatch {

// Lines that name no host belong to `default_host`. `input_number` differs for each file of one run.
// Throws InputError; so does next(), at the end of a file that turned out to be neither.
std::unique_ptr<EventStream> open_text(const std::string& path, std::string default_host, std::uint32_t input_number,
                                       ReadLog& log);

}  // namespace cmwatch
