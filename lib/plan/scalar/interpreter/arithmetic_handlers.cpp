// The handlers that compute. Dispatch costs more than an addition, and a value that goes through the frame has more
// latency than one in the CPU's registers. So one handler can fuse the most common ops, or repeat an op.
#include "lib/plan/scalar/interpreter/evaluate.hpp"

namespace tapeflow::scalars {
namespace {

template <Primitive kFunction, class T>
void compute(Operands& operands) {
  using Meaning = Evaluate<kFunction>;
  using First = std::conditional_t<kFunction == Primitive::select, bool, T>;
  std::byte* const result = operands.slot();
  const auto x = operands.value<First>();
  const T y = Meaning::kOperands > 1 ? operands.value<T>() : T();
  const T z = Meaning::kOperands > 2 ? operands.value<T>() : T();
  Operands::write(result, Meaning::template of<T>(x, y, z));
}

template <Primitive kFunction>
Handlers handlers_of(DType dtype) {
  return visit_dtype(dtype, []<class T>() -> Handlers {
    if constexpr (!Evaluate<kFunction>::template kTakes<T>) {
      return {};
    } else if constexpr (std::is_floating_point_v<T>) {
      return kRepeatable<compute<kFunction, T>>;
    } else {
      return {handle<compute<kFunction, T>>};
    }
  });
}

/// The two kinds of node in a tree. Each reads its own operands.
struct Leaf {
  template <class T>
  static T value(Operands& operands) {
    return operands.value<T>();
  }
};

template <Primitive kFunction, class Left = Leaf, class Right = Leaf>
struct Node {
  template <class T>
  static T value(Operands& operands) {
    const T x = Left::template value<T>(operands);
    const T y = Right::template value<T>(operands);
    return Evaluate<kFunction>::template of<T>(x, y);
  }
};

template <class Tree, class T>
void compute_tree(Operands& operands) {
  std::byte* const result = operands.slot();
  Operands::write(result, Tree::template value<T>(operands));
}

template <class Tree>
Handlers handlers_of_tree(DType dtype) {
  return visit_floating(dtype, []<class T>() { return kRepeatable<compute_tree<Tree, T>>; });
}

template <class Body>
Handlers visit_fusable(Primitive function, const Body& body) {
  if (function == Primitive::add) return body.template operator()<Primitive::add>();
  if (function == Primitive::subtract) return body.template operator()<Primitive::subtract>();
  return body.template operator()<Primitive::multiply>();
}

template <class Body>
Handlers visit_subtree(std::optional<Primitive> function, const Body& body) {
  if (!function) return body.template operator()<Leaf>();
  return visit_fusable(*function, [&]<Primitive kFunction>() { return body.template operator()<Node<kFunction>>(); });
}

template <class Sum>
using PlusProduct = Node<Primitive::add, Sum, Node<Primitive::multiply>>;

}  // namespace

Handlers handlers::computation(Primitive function, DType dtype) {
#define TAPEFLOW_HANDLERS(name, ...) handlers_of<Primitive::name>,
  static constexpr Handlers (*kByFunction[])(DType) = {
      TAPEFLOW_SCALAR_FUNCTIONS(TAPEFLOW_HANDLERS, TAPEFLOW_HANDLERS, TAPEFLOW_HANDLERS, TAPEFLOW_HANDLERS)};
#undef TAPEFLOW_HANDLERS
  return kByFunction[static_cast<size_t>(function)](dtype);
}

Handlers handlers::tree(Primitive root, std::optional<Primitive> left, std::optional<Primitive> right, DType dtype) {
  return visit_fusable(root, [&]<Primitive kRoot>() {
    return visit_subtree(left, [&]<class Left>() {
      return visit_subtree(right, [&]<class Right>() { return handlers_of_tree<Node<kRoot, Left, Right>>(dtype); });
    });
  });
}

Handlers handlers::sum_of_products(size_t products, DType dtype) {
  using Two = PlusProduct<PlusProduct<Leaf>>;
  using Three = PlusProduct<Two>;
  using Four = PlusProduct<Three>;
  if (products == 2) return handlers_of_tree<Two>(dtype);
  if (products == 3) return handlers_of_tree<Three>(dtype);
  return handlers_of_tree<Four>(dtype);
}

}  // namespace tapeflow::scalars
