#include "lib/ops/array/picking.hpp"

#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {
namespace {

Shape table_shape(const kernels::Picks& picks) { return {picks.batches, picks.outer, picks.table_rows, picks.width}; }
Shape picked_shape(const kernels::Picks& picks) { return {picks.batches, picks.outer, picks.picked_rows, picks.width}; }

/// Checks the indices, and calls `body` with the indices of each element that is picked and not skipped: first in the
/// table, and then in the picked rows.
void for_each_pick(ScalarCall& call, const Picking& picking,
                   const std::function<void(const Indices&, const Indices&)>& body) {
  const Addressing& addressing = picking.addressing;
  const kernels::Picks& picks = picking.picks;
  const int depth = addressing.extents.rank();
  call.for_each(Shape{picks.batches, picks.picked_rows}, [&](const Indices& pick) {
    Position row;
    Scalar is_picked = call.constant(1, boolean);
    for (int axis = 0; axis < depth; ++axis) {
      const int64_t extent = addressing.extents[axis];
      const Position place = (pick[0] * picks.picked_rows + pick[1]) * depth + axis;
      const Scalar index = cast(call.input(addressing.input).flat()({place}), int64);
      const Scalar is_not_too_large = index < static_cast<double>(extent);
      const Scalar is_inside = (index >= 0) & is_not_too_large;

      if (addressing.skip != kernels::Skip::none) is_picked = is_picked & is_inside;
      if (addressing.skip != kernels::Skip::all) {
        const auto refuse = [extent](int64_t bad, int64_t at) { kernels::refuse_index(bad, at, extent); };
        const Position bad_index = index.known() ? call.to_position(index) : Position::of(index.number());
        call.require(addressing.skip == kernels::Skip::none ? is_inside : is_not_too_large, bad_index, place, refuse);
      }
      // A constant that is out of range is never used, and scaling it could overflow.
      if (is_inside.known() != 0) {
        row = row + call.to_position(index) * sub_shape(addressing.extents, axis + 1).num_elements();
      }
    }

    call.when(is_picked, [&] {
      call.for_each(Shape{picks.outer, picks.width}, [&](const Indices& at) {
        body({pick[0], at[0], row, at[1]}, {pick[0], at[0], pick[1], at[1]});
      });
    });
  });
}

/// Sets the output to a copy of the input `base`, or to zeros if there is none.
void start_from(ScalarCall& call, std::optional<int> base) {
  if (!base) return call.fill(call.output(), call.constant(0, call.output_dtype()));
  call.for_each(call.output_shape(), [&](const Indices& at) { call.output().set(at, call.input(*base)(at)); });
}

}  // namespace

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

void gather_form(ScalarCall& call, const Picking& picking) {
  if (picking.picks.table_rows == 0) return call.decline();
  const Elements table = call.input(0).as(table_shape(picking.picks));
  const Elements picked = call.output().as(picked_shape(picking.picks));
  if (picking.addressing.skip != kernels::Skip::none) start_from(call, std::nullopt);
  for_each_pick(call, picking,
                [&](const Indices& in_table, const Indices& in_picked) { picked.set(in_picked, table(in_table)); });
}

void scatter_add_form(ScalarCall& call, const Picking& picking, int updates, std::optional<int> base) {
  const Elements table = call.output().as(table_shape(picking.picks));
  const Elements picked = call.input(updates).as(picked_shape(picking.picks));
  start_from(call, base);
  for_each_pick(call, picking,
                [&](const Indices& in_table, const Indices& in_picked) { table.add(in_table, picked(in_picked)); });
}

void scatter_update_form(ScalarCall& call, const Picking& picking, int updates) {
  const Elements table = call.output().as(table_shape(picking.picks));
  const Elements picked = call.input(updates).as(picked_shape(picking.picks));
  start_from(call, /*base=*/0);
  for_each_pick(call, picking,
                [&](const Indices& in_table, const Indices& in_picked) { table.set(in_table, picked(in_picked)); });
}

}  // namespace tapeflow
