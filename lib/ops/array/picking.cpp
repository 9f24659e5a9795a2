#include "lib/ops/array/picking.hpp"

namespace tapeflow {

RowNumbers::RowNumbers(const Addressing& addressing, Buffers buffers) : Scratch(addressing.count) {
  visit_dtype(addressing.dtype, [&]<class T>() {
    if constexpr (is_integer(dtype_of<T>())) {
      const T* tuples = buffers.in<T>(addressing.input);
      kernels::find_rows(tuples, addressing.count, addressing.extents.dims(), addressing.skip, data());
    } else {
      detail::refuse_dtype("RowNumbers", addressing.dtype);
    }
  });
}

Picking pick_slices(const OpCall& call, int indices, int64_t count, const Shape& table, int depth, kernels::Skip skip) {
  const Shape extents = sub_shape(table, 0, depth);
  return {
      .addressing = {.input = indices, .dtype = call.dtype(indices), .count = count, .extents = extents, .skip = skip},
      .picks = {.table_rows = extents.num_elements(),
                .picked_rows = count,
                .width = sub_shape(table, depth).num_elements(),
                .item_bytes = item_bytes(call)}};
}

Kernel gather_kernel(const Picking& picking) {
  return [picking](Buffers buffers) {
    const RowNumbers rows(picking.addressing, buffers);
    kernels::gather_rows(picking.picks, rows.data(), buffers.in<void>(0), buffers.out<void>());
  };
}

Kernel scatter_add_kernel(const OpCall& call, const Picking& picking, int updates, std::optional<int> base) {
  return [=, dtype = call.output_dtype()](Buffers buffers) {
    const RowNumbers rows(picking.addressing, buffers);
    const kernels::Picks& picks = picking.picks;
    if (base) {
      kernels::copy_bytes(buffers.in<void>(*base), buffers.out<void>(), picks.table_size() * picks.item_bytes);
    } else {
      kernels::fill_items(nullptr, picks.item_bytes, picks.table_size(), buffers.out<void>());  // With zeros.
    }
    visit_dtype(dtype,
                [&]<class T>() { kernels::add_rows(picks, rows.data(), buffers.in<T>(updates), buffers.out<T>()); });
  };
}

}  // namespace tapeflow
