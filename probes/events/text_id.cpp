#include "probes/events/text_id.h"

#include <array>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <unordered_map>
#include <utility>
#include <vector>

namespace cmwatch {

// A number is a place and the count of that place's uses, so that an old number does not find a newer text. Places
// never move, and reading takes no lock.
class TextId::Table {
 public:
  struct Place {
    std::atomic<std::uint32_t> number{0};  // 0 once it is forgotten
    std::atomic<bool> is_used{false};
    std::uint8_t uses = 0;
    std::string text;
  };

  // Never destroyed, since a thread may outlive main().
  static Table& instance() {
    static auto* const table = new Table;
    return *table;
  }
  static Place& place_of(std::uint32_t number) { return blocks_[(number & kPlaces) / kBlock][number % kBlock]; }

  std::uint32_t add(std::string_view text, bool is_shared) {
    const std::lock_guard lock(mutex_);
    if (const auto known = is_shared ? shared_.find(text) : shared_.end(); known != shared_.end()) {
      place_of(known->second).is_used.store(true, std::memory_order_relaxed);
      return known->second;
    }
    const std::uint32_t index = free_place();
    Place& place = place_of(index);
    place.text = text;
    place.is_used = true;
    const std::uint32_t number = index | (place.uses++ & 127U) << 24U | (is_shared ? 0 : kUnshared);
    place.number = number;
    if (is_shared) shared_.emplace(place.text, number);
    new_bytes_ += kBytesOfPlace + text.size();
    return number;
  }

  void remove(std::uint32_t number) {
    const std::lock_guard lock(mutex_);
    if (std::uint32_t expected = number; place_of(number).number.compare_exchange_strong(expected, 0)) free(number);
  }

  bool is_full() const { return new_bytes_ >= kGeneration; }

  // Another thread may have just begun to read what is forgotten, so its memory goes only at the next call.
  void sweep() {
    const std::lock_guard lock(mutex_);
    for (const std::uint32_t number : std::exchange(forgotten_, {})) free(number);
    for (std::uint32_t index = 1; index < end_; ++index) {
      Place& place = place_of(index);
      if (place.number == 0 || place.is_used.exchange(false)) continue;
      if ((place.number.exchange(0) & kUnshared) == 0) shared_.erase(place.text);
      forgotten_.push_back(index);
    }
    new_bytes_ = 0;
  }

 private:
  static constexpr std::uint32_t kPlaces = (1U << 24U) - 1;
  static constexpr std::uint32_t kBlock = 1024;
  static constexpr std::size_t kBytesOfPlace = 128;
  static constexpr std::size_t kGeneration = std::size_t{4} << 20U;

  std::uint32_t free_place() {
    if (!free_.empty()) {
      const std::uint32_t index = free_.back();
      free_.pop_back();
      return index;
    }
    if (end_ > kPlaces) throw std::length_error("the input has more than 16 million different names");
    if (blocks_[end_ / kBlock] == nullptr) blocks_[end_ / kBlock] = new Place[kBlock];
    return end_++;
  }

  void free(std::uint32_t number) {
    std::string().swap(place_of(number).text);
    free_.push_back(number & kPlaces);
  }

  static inline std::array<Place*, kPlaces / kBlock + 1> blocks_{};
  std::mutex mutex_;
  std::unordered_map<std::string_view, std::uint32_t> shared_;
  std::vector<std::uint32_t> free_;
  std::vector<std::uint32_t> forgotten_;
  std::uint32_t end_ = 1;
  std::atomic<std::size_t> new_bytes_ = 0;
};

// Most events repeat the names of those before them, which spares them the lock and the hash.
TextId::TextId(std::string_view text) {
  if (text.empty()) return;
  thread_local std::array<TextId, 32> latest;
  TextId& known = latest[(text.size() * 7 + static_cast<unsigned char>(text.back())) % latest.size()];
  if (known.text() != text) known.number_ = Table::instance().add(text, true);
  number_ = known.number_;
}

TextId TextId::unshared(std::string_view text) {
  TextId id;
  if (!text.empty()) id.number_ = Table::instance().add(text, false);
  return id;
}

void TextId::forget_if_unshared() const {
  if ((number_ & kUnshared) != 0) Table::instance().remove(number_);
}

bool TextId::is_table_full() { return Table::instance().is_full(); }
void TextId::forget_unused() { Table::instance().sweep(); }

const std::string& TextId::text() const {
  if (number_ != 0) {
    Table::Place& place = Table::place_of(number_);
    if (!place.is_used.load(std::memory_order_relaxed)) place.is_used.store(true, std::memory_order_relaxed);
    if (place.number.load(std::memory_order_acquire) == number_) return place.text;
  }
  static const std::string kEmpty;
  return kEmpty;
}

}  // namespace cmwatch
