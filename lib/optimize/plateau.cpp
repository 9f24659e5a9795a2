#include "lib/optimize/plateau.hpp"

#include <cmath>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow::train {
namespace {

// A variable is flat if, with all variables at this multiple, its slope times its size is still that fraction of the
// loss. Beside a minimum the slope has grown far more.
constexpr double kNearbyMultiple = 0.95;
constexpr double kFlatSlope = 1e-4;

constexpr int kMostHalvings = 16;
constexpr int kMostDoublings = 4;
// More flat variables than this are only moved together, so that a large model takes few probes.
constexpr int64_t kMostMovedAlone = 8;

/// Moves some of the variables of one point.
class Survey {
 public:
  Survey(const Probe& probe, const Point& point, double epsilon) : probe_(probe), point_(point), epsilon_(epsilon) {}

  /// Multiplies the variables by `factor` until the loss changes, and on while it falls. Gives the lowest point if it
  /// fell, and else the first at which it rose.
  std::optional<Point> beyond_edge(const Tensor& moves, double factor, int most_steps) const {
    std::optional<Point> lowest;
    for (int step = 1; step <= most_steps; ++step) {
      std::optional<Point> next = scaled(moves, std::pow(factor, step));
      if (!next || (lowest && next->loss >= lowest->loss)) break;
      if (rise_to(*next) < -std::sqrt(epsilon_)) {
        lowest = std::move(next);
      } else if (rise_to(*next) > std::cbrt(epsilon_)) {
        return next;
      }
    }
    return lowest;
  }

  /// Around a shallow minimum the loss rises on both sides.
  bool stays_level_further_out(const Tensor& moves) const {
    const std::optional<Point> doubled = scaled(moves, 2);
    return doubled && rise_to(*doubled) <= std::pow(epsilon_, 2.0 / 3);
  }

 private:
  std::optional<Point> scaled(const Tensor& moves, double multiple) const {
    return probe_(where(moves, multiple * point_.position, point_.position));
  }
  double rise_to(const Point& other) const { return (other.loss - point_.loss) / std::abs(point_.loss); }

  const Probe& probe_;
  const Point& point_;
  double epsilon_;
};

}  // namespace

std::optional<Plateau> find_plateau(const Probe& probe, const Point& point, const Tensor& is_zero, double epsilon) {
  if (point.loss == 0) return std::nullopt;
  const std::optional<Point> nearby = probe(kNearbyMultiple * point.position);
  if (!nearby) return std::nullopt;
  const Tensor is_flat = ~is_zero & (abs(nearby->gradient * point.position) <= kFlatSlope * std::abs(point.loss));
  const std::vector<int64_t> flat_positions = where(is_flat).to_vector<int64_t>();
  if (flat_positions.empty()) return std::nullopt;

  Tensors groups{is_flat};
  if (flat_positions.size() > 1 && std::ssize(flat_positions) <= kMostMovedAlone) {
    for (const int64_t position : flat_positions) groups.push_back(range(is_flat.size(), int64) == position);
  }

  const Survey survey(probe, point, epsilon);
  std::optional<Plateau> plateau;
  for (const Tensor& group : groups) {
    const std::optional<Point> inner = survey.beyond_edge(group, 0.5, kMostHalvings);
    if (inner && inner->loss < point.loss) return Plateau{.way_down = inner};
    // A variable with no edge is idle, and has no better value.
    if (inner && survey.stays_level_further_out(group)) plateau.emplace();
  }
  // A peak that lies outside the data reaches them when it is wider.
  for (const Tensor& group : groups) {
    const std::optional<Point> outer = survey.beyond_edge(group, 2, kMostDoublings);
    if (outer && outer->loss < point.loss) return Plateau{.way_down = outer};
  }
  return plateau;
}

}  // namespace tapeflow::train
