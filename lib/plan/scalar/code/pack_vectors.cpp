// Superword-level parallelism: four computations of the same kind become one operation on a short vector, a "pack".
//
// A C compiler can find these too, but has to guess which numbers belong together. Here consecutive elements of a
// tensor are tried first (the "seed"), and further packs are formed from their operands. A pack runs at the position of
// its last member.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "lib/plan/scalar/code/rewrites.hpp"

namespace tapeflow::scalars {
namespace {

using Kind = Instruction::Kind;

// Costs and savings, in instructions.
constexpr int kSavedByPack = kPackWidth - 1;
constexpr int kSavedByDivisions = 4 * kSavedByPack;
constexpr int kCostOfAssembling = kPackWidth - 1;
constexpr int kCostOfOneStep = 1;  // A broadcast, a load, or extracting one element.

// This bounds the time that a seed can waste.
constexpr size_t kMostPacksInTree = 64;

bool has_vector_operator(Primitive function) {
  return function == Primitive::add || function == Primitive::subtract || function == Primitive::multiply ||
         function == Primitive::divide || function == Primitive::negative;
}

class Packer {
 public:
  Packer(const Code& code, Block& block) : code_(code), block_(block), runs_at_(block.size()) {
    std::iota(runs_at_.begin(), runs_at_.end(), 0);
    for (size_t i = 0; i < block.size(); ++i) {
      if (block[i].kind != Kind::move) setters_[block[i].result] = i;
      const auto note_reads = [&](const Instruction& reader) {
        reader.for_each_read([&](Register number) { readers_[number].push_back(i); });
      };
      note_reads(block[i]);
      for_each_instruction(block[i].body, note_reads);
      for_each_instruction(block[i].otherwise, note_reads);
    }
  }

  void run() {
    for (const std::vector<Register>& elements : code_.tensors) {
      const auto is_set_here = [&](Register number) { return setters_.contains(number); };
      if (std::ranges::none_of(elements, is_set_here)) continue;
      // A part of the tensor may continue a pack that starts at some other offset, as after a slice.
      for (size_t i = 0; i + kPackWidth <= elements.size(); ++i) {
        if (reads_a_pack(pack_at(elements, i))) try_seed(pack_at(elements, i));
      }
      for (size_t i = 0; i + kPackWidth <= elements.size(); ++i) try_seed(pack_at(elements, i));
    }
    pack_moves();
    reorder();
  }

 private:
  /// Packs that are tried together.
  struct Tree {
    std::vector<Pack> packs;
    std::set<Pack> assembled;
    int gain = 0;
  };

  static Pack pack_at(const std::vector<Register>& elements, size_t first) {
    Pack pack;
    std::copy_n(&elements[first], kPackWidth, pack.begin());
    return pack;
  }

  const Instruction* setter(Register number) const {
    const auto found = setters_.find(number);
    return found == setters_.end() ? nullptr : &block_[found->second];
  }

  Pack operands_of(const Pack& pack, int operand) const {
    Pack operands;
    std::ranges::transform(pack, operands.begin(), [&](Register member) { return setter(member)->operands[operand]; });
    return operands;
  }

  int num_operands(const Pack& pack) const { return info_of(setter(pack[0])->function).num_operands; }

  bool are_alike(const Pack& pack) const {
    return std::ranges::all_of(pack, [&](Register member) {
      const Instruction* computation = setter(member);
      return computation != nullptr && computation->kind == Kind::compute && !is_packed_.contains(member) &&
             has_vector_operator(computation->function) && computation->function == setter(pack[0])->function &&
             std::ranges::count(pack, member) == 1;
    });
  }

  bool reads_a_pack(const Pack& pack) const {
    if (!are_alike(pack)) return false;
    return packs_.contains(operands_of(pack, 0)) || (num_operands(pack) > 1 && packs_.contains(operands_of(pack, 1)));
  }

  size_t last_position(const Pack& pack) const {
    size_t last = 0;
    for (const Register member : pack) last = std::max(last, setters_.at(member));
    return last;
  }

  bool can_pack(const Pack& pack) const {
    if (!are_alike(pack)) return false;
    const size_t position = last_position(pack);
    return std::ranges::all_of(pack, [&](Register member) {
      return std::ranges::all_of(readers_of(member), [&](size_t reader) { return runs_at_[reader] > position; });
    });
  }

  std::span<const size_t> readers_of(Register number) const {
    const auto found = readers_.find(number);
    return found == readers_.end() ? std::span<const size_t>() : found->second;
  }

  int cost_of_assembling(const Pack& pack) const {
    const auto is_from_outside = [&](Register number) { return setter(number) == nullptr; };
    if (std::ranges::all_of(pack, is_from_outside)) return 0;  // It is hoisted, or it is carried as a vector.
    if (std::ranges::count(pack, pack[0]) == kPackWidth) return kCostOfOneStep;

    const Instruction* first = setter(pack[0]);
    for (int i = 0; i < kPackWidth; ++i) {
      const Instruction* source = setter(pack[i]);
      if (source == nullptr) return kCostOfAssembling;
      const bool is_next_in_memory =
          source->kind == Kind::load && source->address == Address{first->address.buffer, first->address.index + i};
      if (!is_next_in_memory && !source->is_costly()) return kCostOfAssembling;
    }
    return kCostOfOneStep;
  }

  /// A member that an unpacked instruction reads must be extracted from its vector. The seed is not counted, since its
  /// readers may yet be packed.
  int cost_of_extracting(const Tree& tree) const {
    const auto is_unpacked = [&](size_t reader) { return !is_packed_.contains(block_[reader].result); };
    int cost = 0;
    for (const Pack& pack : std::span(tree.packs).subspan(1)) {
      for (const Register member : pack) {
        if (std::ranges::any_of(readers_of(member), is_unpacked)) cost += kCostOfOneStep;
      }
    }
    return cost;
  }

  void add(const Pack& pack) {
    packs_.insert(pack);
    const size_t position = last_position(pack);
    for (const Register member : pack) {
      is_packed_.insert(member);
      runs_at_[setters_.at(member)] = position;
    }
  }

  void remove(const Pack& pack) {
    packs_.erase(pack);
    for (const Register member : pack) {
      is_packed_.erase(member);
      runs_at_[setters_.at(member)] = setters_.at(member);
    }
  }

  void try_seed(const Pack& seed) {
    if (!can_pack(seed)) return;
    Tree tree{.packs = {seed}, .assembled = {}};
    add(seed);
    for (size_t next = 0; next < tree.packs.size() && next < kMostPacksInTree; ++next) {
      const Pack pack = tree.packs[next];  // A copy, since `grow` appends to the list.
      grow(tree, pack);
    }

    if (tree.gain > cost_of_extracting(tree)) {
      assembled_.merge(tree.assembled);
    } else {
      for (const Pack& pack : tree.packs) remove(pack);
    }
  }

  void grow(Tree& tree, const Pack& pack) {
    tree.gain += setter(pack[0])->function == Primitive::divide ? kSavedByDivisions : kSavedByPack;
    for (int i = 0; i < num_operands(pack); ++i) {
      const Pack operands = operands_of(pack, i);
      if (packs_.contains(operands) || assembled_.contains(operands)) continue;
      if (can_pack(operands)) {
        add(operands);
        tree.packs.push_back(operands);
      } else if (tree.assembled.insert(operands).second) {
        tree.gain -= cost_of_assembling(operands);
      }
    }
  }

  /// Marks consecutive moves whose values are a pack, so that their variables become one vector.
  void pack_moves() {
    for (size_t i = 0; i + kPackWidth <= block_.size(); ++i) {
      const auto moves = std::span(block_).subspan(i, kPackWidth);
      if (!std::ranges::all_of(moves, [](const Instruction& move) { return move.kind == Kind::move; })) continue;
      Pack values;
      std::ranges::transform(moves, values.begin(), [](const Instruction& move) { return move.operands[0]; });
      if (!packs_.contains(values)) continue;
      moves[0].starts_pack = true;
      i += kPackWidth - 1;
    }
  }

  void reorder() {
    std::map<size_t, Pack> by_position;
    for (const Pack& pack : packs_) by_position.emplace(last_position(pack), pack);
    Block ordered;
    for (size_t i = 0; i < block_.size(); ++i) {
      if (by_position.contains(i)) {
        const Pack& pack = by_position.at(i);
        block_[setters_.at(pack[0])].starts_pack = true;
        for (const Register member : pack) ordered.push_back(std::move(block_[setters_.at(member)]));
      } else if (runs_at_[i] == i) {
        ordered.push_back(std::move(block_[i]));
      }
    }
    block_ = std::move(ordered);
  }

  const Code& code_;
  Block& block_;
  std::vector<size_t> runs_at_;  // The position at which each instruction will run.
  std::map<Register, size_t> setters_;
  std::map<Register, std::vector<size_t>> readers_;
  std::set<Pack> packs_;
  std::set<Pack> assembled_;  // The vectors that the packs so far need, and that are put together from single numbers.
  std::set<Register> is_packed_;
};

void pack_in(const Code& code, Block& block) {
  for (Instruction& instruction : block) {
    if (instruction.kind != Kind::lanes) pack_in(code, instruction.body);
    pack_in(code, instruction.otherwise);
  }
  if (block.size() >= kPackWidth) Packer(code, block).run();
}

}  // namespace

void pack_vectors(Code& code) { pack_in(code, code.body); }

}  // namespace tapeflow::scalars
