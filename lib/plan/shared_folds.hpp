// Sharing the results of constant folding between plans. Lowering reuses the large constants that another plan has
// already folded, and publishes the ones that it folds itself.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "lib/graph/replay.hpp"
#include "lib/plan/constant_recipe.hpp"
#include "lib/plan/lower.hpp"

namespace tapeflow {

class SharedFolds {
 public:
  /// `nodes` are those that the cut needs.
  SharedFolds(const GraphImpl& graph, const GraphCut& cut, const std::vector<int>& nodes, const GivenConstants& given);

  /// The outputs that other plans have folded already.
  const std::map<Endpoint, std::shared_ptr<const Tensor>>& found() const { return found_; }
  /// Whether a node need not be lowered, given the outputs that were found.
  bool replaces(int node) const { return replaced_.contains(node); }

  /// Offers the constants that the lowered program has kept to later plans, for as long as the program lives.
  /// `value_at` gives the value of an output, or kNoValue.
  void publish(Program& program, const std::function<ValueId(Endpoint)>& value_at) const;

 private:
  void add_recipe(int index, const GivenConstants& given);
  void find_results(const GraphCut& cut, const std::vector<int>& nodes);

  const GraphImpl& graph_;
  std::map<int, std::shared_ptr<ConstantRecipe>> recipes_;  // By the index of the node.
  std::map<Endpoint, std::shared_ptr<const Tensor>> found_;
  std::set<int> replaced_;
};

}  // namespace tapeflow
