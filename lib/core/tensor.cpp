#include <cstring>
#include <new>

#include "lib/core/errors/fail.hpp"
#include "lib/core/loops.hpp"
#include "lib/core/pool.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/core/tracking/handle_watch.hpp"

namespace tapeflow {
namespace {

constexpr size_t kHeadBytes = 2 * pool::kAlignment;
static_assert(sizeof(TensorImpl) <= kHeadBytes);

// Each thread takes ids in blocks, so that making a tensor needs no atomic operation.
constexpr uint64_t kIdsPerBlock = 1 << 16;
constinit std::atomic<uint64_t> next_id_block{kIdsPerBlock};
[[gnu::tls_model("initial-exec")]] constinit thread_local uint64_t next_id = 0;

struct BorrowedBuffer : Payload {
  explicit BorrowedBuffer(std::shared_ptr<const void> held) : owner(std::move(held)) {}
  std::shared_ptr<const void> owner;
};

TensorImpl* make_head(DType dtype, const Shape& shape, int64_t size, size_t data_bytes) {
  // Given braces, GCC first clears the head with a string instruction, which is a tenth of a small op's time.
  auto* head = new (pool::allocate(kHeadBytes + data_bytes)) TensorImpl;
  head->id = fresh_tensor_id();
  head->data = nullptr;
  head->size = size;
  head->dtype = dtype;
  head->shape = shape;
  return head;
}

[[gnu::noinline]] void destroy(TensorImpl* head) noexcept {
  const size_t bytes = kHeadBytes + (head->owns_data ? head->bytes() : 0);
  head->~TensorImpl();
  pool::release(head, bytes);
}

void drop_reference(TensorImpl* head) noexcept {
  // The last owner needs no atomic write, and most tensors only ever have one.
  const bool is_last = head->references.load(std::memory_order_acquire) == 1 ||
                       head->references.fetch_sub(1, std::memory_order_acq_rel) == 1;
  if (is_last) destroy(head);
}

// This and `destroy` are out of line so that the common path of `release` needs no stack frame.
[[gnu::noinline]] void release_watched(TensorImpl* head, const Tensor& handle) noexcept {
  HandleWatch::note_change(handle);
  drop_reference(head);
}

/// The tensor behind a handle, for an answer that a trace would keep.
const TensorImpl& inspected(const Tensor& tensor) {
  HandleWatch::note_read(tensor);
  return impl(tensor);
}

const TensorImpl& concrete(const Tensor& tensor) {
  if (inspected(tensor).symbolic) {
    fail(
        "the symbolic tensor {} has no values while its graph is built or traced; branch with tf::cond, loop with "
        "tf::while_loop, or return or fetch it",
        describe(tensor));
  }
  return impl(tensor);
}

}  // namespace

void detail::retain(TensorBase* tensor, const Tensor& original, const Tensor& copy) noexcept {
  static_cast<TensorImpl*>(tensor)->references.fetch_add(1, std::memory_order_relaxed);
  HandleWatch::note_copy(original, copy);
}

void detail::release(TensorBase* tensor, const Tensor& handle) noexcept {
  auto* head = static_cast<TensorImpl*>(tensor);
  if (head->is_watched.load(std::memory_order_relaxed)) return release_watched(head, handle);
  drop_reference(head);
}

void fail_empty_handle() { fail("the tensor is an empty handle: it was never assigned, or was moved from"); }

uint64_t fresh_tensor_id() {
  if (next_id % kIdsPerBlock == 0) next_id = next_id_block.fetch_add(kIdsPerBlock, std::memory_order_relaxed);
  return next_id++;
}

uint64_t tensor_id_boundary() {
  next_id = 0;  // Leaves the rest of this thread's block, which may lie below those of other threads.
  return fresh_tensor_id();
}

[[gnu::flatten]] Tensor allocate_tensor(DType dtype, const Shape& shape) {
  const int64_t size = shape.num_elements();
  TensorImpl* head = make_head(dtype, shape, size, size * size_of(dtype));
  head->data = reinterpret_cast<std::byte*>(head) + kHeadBytes;
  head->owns_data = true;
  return detail::Access::adopt(head);
}

Tensor copy_tensor(DType dtype, const Shape& shape, const void* data) {
  Tensor tensor = allocate_tensor(dtype, shape);
  if (impl(tensor).size > 0) std::memcpy(impl(tensor).data, data, impl(tensor).bytes());
  return tensor;
}

Tensor view_tensor(const Tensor& tensor, const Shape& shape) {
  const TensorImpl& source = impl(tensor);
  TensorImpl* head = make_head(source.dtype, shape, source.size, 0);
  head->data = source.data;
  head->viewed = source.viewed.defined() ? source.viewed : tensor;
  return detail::Access::adopt(head);
}

Tensor bare_tensor(DType dtype, const Shape& shape, std::unique_ptr<Payload> payload) {
  TensorImpl* head = make_head(dtype, shape, shape.is_fully_defined() ? shape.num_elements() : -1, 0);
  head->payload = std::move(payload);
  return detail::Access::adopt(head);
}

Tensor Tensor::borrow(DType dtype, const void* data, const Shape& shape, std::shared_ptr<const void> owner) {
  if (shape.num_elements() > 0 && data == nullptr) fail("borrow: the buffer for {} is null", describe(dtype, shape));
  Tensor tensor = bare_tensor(dtype, shape, owner ? std::make_unique<BorrowedBuffer>(std::move(owner)) : nullptr);
  impl(tensor).data = const_cast<void*>(data);  // Only storage with owns_data is ever written.
  return tensor;
}

bool Tensor::is_symbolic() const { return impl(*this).symbolic; }
DType Tensor::dtype() const { return inspected(*this).dtype; }
Shape Tensor::shape() const { return inspected(*this).shape; }
int Tensor::rank() const { return inspected(*this).shape.rank(); }

int64_t Tensor::size() const {
  const TensorImpl& head = inspected(*this);
  return head.size >= 0 ? head.size : head.shape.num_elements();
}

void Tensor::require_one_element() const {
  if (concrete(*this).size != 1) {
    fail("the tensor {} is not a single value; reduce it, or read it with to_vector", describe(*this));
  }
}

const void* Tensor::data(DType expected) const {
  const TensorImpl& head = concrete(*this);
  if (head.dtype != expected) {
    fail("values: the tensor {} cannot be viewed as {}; to_vector converts", describe(*this), expected);
  }
  return head.data;
}

Tensor Tensor::converted(DType dtype) const {
  const TensorImpl& head = concrete(*this);
  if (head.dtype == dtype) return *this;
  Tensor result = allocate_tensor(dtype, head.shape);
  const kernels::LoopInput input{head.data, 0, false};
  if (head.size > 0) loop_for(conversion_to(dtype), head.dtype)(&input, impl(result).data, 0, 1, head.size);
  return result;
}

TensorList::TensorList(std::initializer_list<Tensor> tensors) : Tensors(tensors) {}

}  // namespace tapeflow
