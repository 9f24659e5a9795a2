// The bounded cache of traces and plans.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/core/pool.hpp"
#include "lib/core/tensor_impl.hpp"

namespace tapeflow {

/// What tells one use from another, as a list of numbers.
using CacheKey = pool::Vector<int64_t>;

inline void add_to_key(CacheKey& key, const Tensor& tensor) {
  const TensorImpl& head = impl(tensor);
  key.push_back(static_cast<int64_t>(head.dtype));
  key.push_back(head.shape.rank());
  key.insert(key.end(), head.shape.begin(), head.shape.end());
}

/// Keeps the entries that were used last. Any thread may use it.
template <class Entry>
class Recent {
 public:
  static constexpr size_t kCapacity = 64;

  /// An entry with that key that `accepts` agrees to, or null.
  template <class Accepts>
  std::shared_ptr<const Entry> find(const CacheKey& key, const Accepts& accepts) {
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(items_.begin(), items_.end(),
                                    [&](const Item& item) { return item.key == key && accepts(*item.entry); });
    if (found == items_.end()) return nullptr;
    std::rotate(items_.begin(), found, found + 1);
    return items_.front().entry;
  }

  void add(const CacheKey& key, std::shared_ptr<const Entry> entry) {
    const std::lock_guard lock(mutex_);
    if (items_.size() == kCapacity) items_.pop_back();
    items_.insert(items_.begin(), {key, std::move(entry)});
  }

  template <class Predicate>
  void erase_if(const Predicate& is_useless) {
    const std::lock_guard lock(mutex_);
    std::erase_if(items_, [&](const Item& item) { return is_useless(*item.entry); });
  }

  /// The entry with that key, which `make` gives if there is none.
  template <class Make>
  std::shared_ptr<const Entry> find_or_add(const CacheKey& key, const Make& make) {
    std::shared_ptr<const Entry> entry = find(key, [](const Entry&) { return true; });
    if (entry == nullptr) add(key, entry = make());
    return entry;
  }

 private:
  struct Item {
    CacheKey key;
    std::shared_ptr<const Entry> entry;
  };

  std::mutex mutex_;
  std::vector<Item> items_;  // The last used comes first.
};

}  // namespace tapeflow
