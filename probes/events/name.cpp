#include "probes/events/name.h"

#include <array>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "probes/events/text.h"

namespace cmwatch {
namespace {

struct NameEntry {
  std::atomic<std::uint32_t> holders{0};
  std::string text;
};

constexpr std::uint32_t kNamesInBlock = 1024;
// Entries never move, so reading takes no lock.
std::array<NameEntry*, 65'536> name_blocks{};

NameEntry& entry_of_name(std::uint32_t number) { return name_blocks[number / kNamesInBlock][number % kNamesInBlock]; }

struct NamePool {
  std::mutex mutex;
  std::unordered_map<std::string_view, std::uint32_t> numbers;
  std::vector<std::uint32_t> free;
  std::uint32_t end = 1;
};

// Never destroyed, since a static name may outlive it.
NamePool& name_pool() {
  static auto* const pool = new NamePool;
  return *pool;
}

// Another thread may have taken the name up again meanwhile, and may have freed it too.
[[gnu::noinline]] void free_name(std::uint32_t number) {
  NamePool& pool = name_pool();
  const std::lock_guard lock(pool.mutex);
  NameEntry& entry = entry_of_name(number);
  if (entry.holders != 0 || entry.text.empty()) return;
  pool.numbers.erase(entry.text);
  std::string().swap(entry.text);
  pool.free.push_back(number);
}

}  // namespace

Name::Name(std::string_view text) {
  if (text.empty()) return;
  NamePool& pool = name_pool();
  const std::lock_guard lock(pool.mutex);
  if (const auto known = pool.numbers.find(text); known != pool.numbers.end()) {
    number_ = known->second;
  } else {
    if (pool.free.empty()) {
      if (pool.end / kNamesInBlock == name_blocks.size())
        throw std::length_error("the input has more than 67 million different names");
      if (NameEntry*& block = name_blocks[pool.end / kNamesInBlock]; block == nullptr)
        block = new NameEntry[kNamesInBlock];
      pool.free.push_back(pool.end++);
    }
    number_ = pool.free.back();
    pool.free.pop_back();
    pool.numbers.emplace(entry_of_name(number_).text = text, number_);
  }
  hold();
}

// Most events repeat the names of those before them, which spares them the lock and the hash.
Name::Name(TextId text, std::size_t limit) {
  if (text.empty()) return;
  thread_local std::array<Name, 32> latest;
  Name& known = latest[text.hash() % latest.size()];
  if (const std::string& given = text.text(); given.size() > limit || known.text() != given)
    known = printable(given, limit);
  *this = known;
}

void Name::hold() const { entry_of_name(number_).holders.fetch_add(1, std::memory_order_relaxed); }

void Name::release() const {
  if (entry_of_name(number_).holders.fetch_sub(1, std::memory_order_acq_rel) == 1) free_name(number_);
}

const std::string& Name::text() const {
  if (number_ != 0) return entry_of_name(number_).text;
  static const std::string kEmpty;
  return kEmpty;
}

}  // namespace cmwatch
