// The bounded cache of traces and plans.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/core/pool.hpp"
#include "lib/core/tensor_impl.hpp"

namespace tapeflow {

/// A list of numbers that identifies a cache entry.
using CacheKey = pool::Vector<int64_t>;

/// Appends a tensor's dtype and shape.
inline void add_to_key(CacheKey& key, const Tensor& tensor) {
  const TensorImpl& head = impl(tensor);
  key.push_back(static_cast<int64_t>(head.dtype));
  key.push_back(head.shape.rank());
  key.insert(key.end(), head.shape.begin(), head.shape.end());
}

/// When it is full, it drops the least recently used entry. Several entries may have the same key. It is thread-safe.
template <class Entry>
class LruCache {
 public:
  static constexpr size_t kCapacity = 64;

  /// An entry with that key for which `accepts` returns true, or null.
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

  /// The entry with that key. If there is none, `make` is called for one, outside the lock.
  template <class Make>
  std::shared_ptr<const Entry> find_or_add(const CacheKey& key, const Make& make) {
    std::shared_ptr<const Entry> entry = find(key, [](const Entry&) { return true; });
    if (entry == nullptr) {
      entry = make();
      add(key, entry);
    }
    return entry;
  }

 private:
  struct Item {
    CacheKey key;
    std::shared_ptr<const Entry> entry;
  };

  std::mutex mutex_;
  std::vector<Item> items_;  // The most recently used comes first.
};

}  // namespace tapeflow
