// HTTP basic authentication against crypt(3) hashes.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "probes/common/result.h"

namespace cmwatch {

class BasicAuth {
 public:
  using Users = std::map<std::string, std::string>;  // name to hash

  // Refuses what is not a hash, so that a plain password is not mistaken for one.
  static Result<> check_users(const Users& users);

  explicit BasicAuth(Users users) : users_(std::move(users)) {}

  // Takes the Authorization header. With no users, everyone is allowed.
  bool allows(const std::string& authorization);

 private:
  bool hashes_to(const std::string& password, const std::string& hash);

  const Users users_;
  std::mutex hashing_;  // one hash at a time: each may take 16 MiB and a core
  std::mutex remembering_;
  // The digest of each user's accepted password. A known scraper does not queue behind failing clients.
  std::map<std::string, std::string> accepted_;
};

}  // namespace cmwatch
