#include "lib/plan/constant_recipe.hpp"

#include <mutex>
#include <unordered_map>

#include "kernels/runtime/fork_safe_mutex.hpp"
#include "lib/dispatch/hash.hpp"

namespace tapeflow {
namespace {

// A tensor up to this size is compared by value. That covers literals and axes, of which each trace has its own copies.
constexpr int64_t kMostComparedElements = 16;

// Each item of a key starts with its kind, so that no two sequences of items have the same bytes.
constexpr char kWord = 'w';
constexpr char kAttr = 'a';
constexpr char kTensor = 't';
constexpr char kResult = 'r';

void append(std::string& bytes, uint64_t word) { bytes.append(reinterpret_cast<const char*>(&word), sizeof(word)); }

using Table = std::unordered_map<std::string, std::weak_ptr<ConstantRecipe>>;

/// It is never destroyed, because the plans of static objects may be destroyed later.
Table& table() {
  static auto* const instance = new Table;
  return *instance;
}

std::mutex& table_mutex() { return kernels::fork_safe_mutex<Table>(); }

}  // namespace

void ConstantRecipe::Key::add_word(uint64_t word) {
  bytes_ += kWord;
  append(bytes_, word);
}

void ConstantRecipe::Key::add_attr(const Attr& attr) {
  bytes_ += kAttr;
  append(bytes_, hash_of(attr));
  attrs_.push_back(attr);
}

void ConstantRecipe::Key::add_tensor(const Tensor& constant) {
  const TensorImpl& head = impl(constant);
  bytes_ += {kTensor, static_cast<char>(head.dtype), static_cast<char>(head.shape.rank())};
  for (const int64_t extent : head.shape) append(bytes_, extent);
  if (head.size <= kMostComparedElements) {
    if (head.size > 0) bytes_.append(static_cast<const char*>(head.data), head.bytes());
    return;
  }

  // The address alone would not do: the pool reuses freed blocks, and a user may refill a buffer and lend it again.
  // Ids are never reused. The address tells apart the views of one storage.
  append(bytes_, storage_of(constant).id);
  append(bytes_, reinterpret_cast<uintptr_t>(head.data));
  tensors_.push_back(constant);
}

void ConstantRecipe::Key::add_result(const ConstantRecipe& recipe, int output) {
  bytes_ += kResult;
  append(bytes_, recipe.id_);
  append(bytes_, output);
}

std::shared_ptr<ConstantRecipe> ConstantRecipe::find_or_add(Key key) {
  std::shared_ptr<ConstantRecipe> found;  // Released after the mutex, which a recipe's destructor takes.
  const std::lock_guard lock(table_mutex());
  std::weak_ptr<ConstantRecipe>& entry = table()[key.bytes_];
  found = entry.lock();
  if (found != nullptr && found->key_.attrs_ == key.attrs_) return found;

  auto added = std::make_shared<ConstantRecipe>(std::move(key));
  entry = added;
  return added;
}

ConstantRecipe::~ConstantRecipe() {
  const std::lock_guard lock(table_mutex());
  const auto entry = table().find(key_.bytes_);
  // A new recipe may have taken over the entry.
  if (entry != table().end() && entry->second.expired()) table().erase(entry);
}

std::shared_ptr<const Tensor> ConstantRecipe::result(int output) const {
  const std::lock_guard lock(table_mutex());
  return output < std::ssize(results_) ? results_[output].lock() : nullptr;
}

std::shared_ptr<const Tensor> ConstantRecipe::publish(int output, const Tensor& computed) {
  const std::lock_guard lock(table_mutex());
  if (output >= std::ssize(results_)) results_.resize(output + 1);
  std::shared_ptr<const Tensor> shared = results_[output].lock();
  if (shared == nullptr) {
    shared = std::make_shared<const Tensor>(computed);
    results_[output] = shared;
  }
  return shared;
}

ValueId add_shared_constant(Program& program, ConstantRecipe::Key key, const std::function<Tensor()>& compute) {
  const std::shared_ptr<ConstantRecipe> recipe = ConstantRecipe::find_or_add(std::move(key));
  std::shared_ptr<const Tensor> result = recipe->result(0);
  if (result == nullptr) {
    const Tensor computed = compute();
    if (!computed.defined()) return kNoValue;
    result = recipe->publish(0, computed);
  }
  program.shared.push_back(recipe);
  program.shared.push_back(result);
  return program.add_constant(*result);
}

}  // namespace tapeflow
