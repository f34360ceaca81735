#include "exporters/http/basic_auth.h"

#include <crypt.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <memory>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

unsigned char* bytes_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

std::string decode_base64(std::string text) {
  std::string decoded(text.size(), '\0');
  if (EVP_DecodeBlock(bytes_of(decoded), bytes_of(text), static_cast<int>(text.size())) < 0) return {};
  return decoded.substr(0, decoded.find('\0'));  // padding decodes to NULs
}

std::string digest_of(std::string text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(bytes_of(text), text.size(), bytes_of(digest));
  return digest;
}

bool equal_in_constant_time(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

// Starts with '*' if `setting` is not valid.
std::string hash_of(const std::string& password, const std::string& setting) {
  const auto scratch = std::make_unique<crypt_data>();
  const char* hash = crypt_r(password.c_str(), setting.c_str(), scratch.get());
  return hash != nullptr ? hash : "*";
}

}  // namespace

Result<> BasicAuth::check_users(const Users& users) {
  for (const auto& [user, hash] : users) {
    if (user.empty() || contains(user, ":")) {
      return Error{"basic_auth: the name \"" + printable(user) + "\" is empty or has a colon"};
    }
    if (!hash.starts_with('$') || hash_of("", hash).size() != hash.size()) {
      return Error{"basic_auth: the value for \"" + printable(user) +
                   "\" is not a crypt(3) hash; make one with `openssl passwd -6`"};
    }
  }
  return {};
}

bool BasicAuth::hashes_to(const std::string& password, const std::string& hash) {
  const std::lock_guard lock(hashing_);
  return equal_in_constant_time(hash_of(password, hash), hash);
}

bool BasicAuth::allows(const std::string& authorization) {
  if (users_.empty()) return true;
  std::string_view header = authorization;
  if (lower_case(take_until(header, ' ')) != "basic") return false;
  const auto credentials = decode_base64(std::string(trim(header)));
  const std::string user{until_any(credentials, ":")};
  const std::string password{after(credentials, ":")};

  const auto known = users_.find(user);
  if (known == users_.end()) {
    hashes_to(password, users_.begin()->second);  // so that timing does not tell which names exist
    return false;
  }
  const auto digest = digest_of(known->second + password);
  if (const std::lock_guard lock(remembering_); equal_in_constant_time(accepted_[user], digest)) return true;
  if (!hashes_to(password, known->second)) return false;
  const std::lock_guard lock(remembering_);
  accepted_[user] = digest;
  return true;
}

}  // namespace cmwatch
