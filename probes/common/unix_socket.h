// Stream sockets in the file system. Paths may be longer than sockaddr_un allows.
#pragma once

#include <sys/types.h>

#include <string>

#include "probes/common/handle.h"
#include "probes/common/result.h"

namespace cmwatch {

// Replaces a stale socket, so the caller holds a lock first. A name that starts with '@' is abstract.
Result<UniqueFd> listen_unix(const std::string& path, mode_t mode);
// Both ends are non-blocking.
Result<UniqueFd> connect_unix(const std::string& path);
UniqueFd accept_connection(int listener);
uid_t peer_uid(int socket);

}  // namespace cmwatch
