// Allocating, sharing and freeing tensors, and reading their values.
#include <cstring>
#include <new>

#include "lib/core/errors/fail.hpp"
#include "lib/core/loops.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/core/thread_cache.hpp"
#include "lib/core/tracking/handle_watch.hpp"

namespace tapeflow {
namespace {

constexpr size_t kHeaderBytes = 2 * pool::kAlignment;
static_assert(sizeof(TensorImpl) <= kHeaderBytes);

// Each thread reserves ids a block at a time, so that making a tensor needs no atomic operation.
constexpr uint64_t kIdsPerBlock = 1 << 16;
constinit std::atomic<uint64_t> next_id_block{kIdsPerBlock};
[[gnu::tls_model("initial-exec")]] constinit thread_local uint64_t next_id = 0;

struct BorrowedBuffer : Payload {
  explicit BorrowedBuffer(std::shared_ptr<const void> held) : owner(std::move(held)) {}
  std::shared_ptr<const void> owner;
};

// The smallest tensors have a branch of their own, in which the size class is a constant. The CPU predicts the branch,
// and so can go on with the block before it has worked out the size.
constexpr size_t kSmallestBlockBytes = kHeaderBytes + pool::kAlignment;

void* allocate_block(size_t bytes) {
  if (bytes <= kSmallestBlockBytes) [[likely]] {
    return pool::allocate_inline(kSmallestBlockBytes);
  }
  return pool::allocate(bytes);
}

void release_block(void* block, size_t bytes) {
  if (bytes <= kSmallestBlockBytes) [[likely]] {
    pool::release_inline(block, kSmallestBlockBytes);
  } else {
    pool::release(block, bytes);
  }
}

TensorImpl* make_header(DType dtype, const Shape& shape, int64_t size, size_t data_bytes) {
  // With `TensorImpl{...}`, GCC would first zero the whole header with `rep stos`: a tenth of a small op's time.
  auto* header = new (allocate_block(kHeaderBytes + data_bytes)) TensorImpl;
  header->id = fresh_tensor_id();
  header->data = nullptr;
  header->size = size;
  header->dtype = dtype;
  header->shape = shape;
  return header;
}

[[gnu::noinline, gnu::flatten]] void destroy(TensorImpl* header) noexcept {
  const size_t bytes = kHeaderBytes + (header->owns_data ? header->bytes() : 0);
  header->~TensorImpl();
  release_block(header, bytes);
}

Tensor allocate_with_size(DType dtype, const Shape& shape, int64_t size) {
  TensorImpl* header = make_header(dtype, shape, size, size * size_of(dtype));
  header->data = reinterpret_cast<std::byte*>(header) + kHeaderBytes;
  header->owns_data = true;
  return detail::Access::adopt(header);
}

void drop_reference(TensorImpl* header) noexcept {
  // The last owner needs no atomic write, and most tensors only ever have one.
  const bool is_last = header->references.load(std::memory_order_acquire) == 1 ||
                       header->references.fetch_sub(1, std::memory_order_acq_rel) == 1;
  if (is_last) destroy(header);
}

// This and `destroy` are out of line so that the common path of `release` needs no stack frame.
[[gnu::noinline]] void release_watched(TensorImpl* header, const Tensor& handle) noexcept {
  HandleWatch::note_change(handle);
  drop_reference(header);
}

/// Like `impl`, but also reports the read to any trace in progress. The traced code may build a dtype or a shape that
/// it reads into its graph, so the trace must watch the handle.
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
  auto* header = static_cast<TensorImpl*>(tensor);
  if (header->is_watched.load(std::memory_order_relaxed)) {
    release_watched(header, handle);
  } else {
    drop_reference(header);
  }
}

void fail_empty_handle() { fail("the tensor is an empty handle: it was never assigned, or was moved from"); }

uint64_t fresh_tensor_id() {
  if (next_id % kIdsPerBlock == 0) next_id = next_id_block.fetch_add(kIdsPerBlock, std::memory_order_relaxed);
  return next_id++;
}

uint64_t tensor_id_boundary() {
  // Other threads may have reserved higher blocks than this thread's, so give up the rest of it and reserve a new one.
  next_id = 0;
  return fresh_tensor_id();
}

[[gnu::flatten]] Tensor allocate_tensor(DType dtype, const Shape& shape) {
  return allocate_with_size(dtype, shape, shape.num_elements());
}

[[gnu::flatten]] Tensor allocate_shaped_like(const TensorImpl& model, DType dtype) {
  return allocate_with_size(dtype, model.shape, model.size);
}

Tensor copy_tensor(DType dtype, const Shape& shape, const void* data) {
  Tensor tensor = allocate_tensor(dtype, shape);
  if (impl(tensor).size > 0) std::memcpy(impl(tensor).data, data, impl(tensor).bytes());
  return tensor;
}

Tensor view_tensor(const Tensor& tensor, const Shape& shape) {
  const TensorImpl& source = impl(tensor);
  TensorImpl* header = make_header(source.dtype, shape, source.size, /*data_bytes=*/0);
  header->data = source.data;
  header->viewed = source.viewed.defined() ? source.viewed : tensor;
  return detail::Access::adopt(header);
}

Tensor bare_tensor(DType dtype, const Shape& shape, std::unique_ptr<Payload> payload) {
  const int64_t size = shape.is_fully_defined() ? shape.num_elements() : Shape::kUnknown;
  TensorImpl* header = make_header(dtype, shape, size, /*data_bytes=*/0);
  header->payload = std::move(payload);
  return detail::Access::adopt(header);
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
  const TensorImpl& header = inspected(*this);
  return header.size >= 0 ? header.size : header.shape.num_elements();
}

void Tensor::require_one_element() const {
  if (concrete(*this).size != 1) {
    const char* for_masks = dtype() == boolean ? ". Masks are combined with &, | and ~, not with &&, || and !" : "";
    fail("the tensor {} is not a single value; reduce it, or read it with to_vector{}", describe(*this), for_masks);
  }
}

const void* Tensor::data(DType expected) const {
  const TensorImpl& header = concrete(*this);
  if (header.dtype != expected) {
    fail("values: the tensor {} cannot be viewed as {}; to_vector converts", describe(*this), expected);
  }
  return header.data;
}

Tensor Tensor::converted(DType dtype) const {
  const TensorImpl& header = concrete(*this);
  if (header.dtype == dtype) return *this;
  Tensor result = allocate_tensor(dtype, header.shape);
  if (header.size > 0) {
    const kernels::Loop convert = loop_for(conversion_to(dtype), header.dtype);
    const kernels::LoopInput input{.data = header.data, .row_stride = 0, .repeated = false};
    convert(&input, impl(result).data, /*out_stride=*/0, /*rows=*/1, /*columns=*/header.size);
  }
  return result;
}

TensorList::TensorList(std::initializer_list<Tensor> tensors) : Tensors(tensors) {}

}  // namespace tapeflow
