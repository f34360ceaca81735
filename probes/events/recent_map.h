// A map that forgets its oldest entries. It keeps at least the last `Generation`, and at most twice as many.
#pragma once

#include <optional>
#include <unordered_map>
#include <utility>

namespace cmwatch {

template <typename Key, typename Value, std::size_t Generation>
class RecentMap {
 public:
  const Value* find(const Key& key) const {
    for (const Map* map : {&recent_, &older_}) {
      if (const auto found = map->find(key); found != map->end()) return &found->second;
    }
    return nullptr;
  }

  void put(Key key, Value value) {
    if (recent_.size() >= Generation) older_ = std::exchange(recent_, {});
    recent_.insert_or_assign(std::move(key), std::move(value));
  }

  // Adds a default value if there is none, and counts as a use.
  Value& at(Key key) {
    if (const auto found = recent_.find(key); found != recent_.end()) return found->second;
    Value value = take(key).value_or(Value{});
    put(key, std::move(value));
    return recent_.at(key);
  }

  // Removes the entry that find() gives.
  std::optional<Value> take(const Key& key) {
    auto entry = recent_.extract(key);
    if (!entry) entry = older_.extract(key);
    if (!entry) return std::nullopt;
    return std::move(entry.mapped());
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const Map* map : {&recent_, &older_}) {
      for (const auto& [key, value] : *map) visit(value);
    }
  }

  template <typename Predicate>
  void erase_if(Predicate predicate) {
    std::erase_if(recent_, predicate);
    std::erase_if(older_, predicate);
  }

 private:
  using Map = std::unordered_map<Key, Value>;

  Map recent_;
  Map older_;
};

}  // namespace cmwatch
