#include "probes/events/name.h"

#include <mutex>
#include <unordered_map>

namespace cmwatch {
namespace {

struct NamePool {
  std::mutex mutex;
  std::unordered_map<std::string_view, std::weak_ptr<const std::string>> names;
};

// Never destroyed, since a static name may outlive it.
NamePool& name_pool() {
  static auto* const pool = new NamePool;
  return *pool;
}

void release_name(const std::string* text) {
  const std::unique_ptr<const std::string> owned(text);
  const std::lock_guard lock(name_pool().mutex);
  const auto entry = name_pool().names.find(*text);
  // Another thread may have made the name anew.
  if (entry != name_pool().names.end() && entry->first.data() == text->data()) name_pool().names.erase(entry);
}

}  // namespace

Name::Name(std::string_view text) {
  if (text.empty()) return;
  NamePool& pool = name_pool();
  const std::lock_guard lock(pool.mutex);
  if (const auto known = pool.names.find(text); known != pool.names.end()) {
    if ((text_ = known->second.lock())) return;
    pool.names.erase(known);
  }
  text_.reset(new std::string(text), release_name);
  pool.names.emplace(*text_, text_);
}

const std::string& Name::text() const {
  static const std::string kEmpty;
  return text_ ? *text_ : kEmpty;
}

}  // namespace cmwatch
