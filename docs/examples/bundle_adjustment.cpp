// Bundle adjustment: it recovers cameras and points in space from where the points appear in the cameras' images. The
// pixels are noisy, and a few are far off. Flags: --points N.
#include <cmath>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;

namespace {

// A camera is a row of 7 numbers: a rotation vector, a translation, and a focal length in pixels.
constexpr int kCameras = 6;
constexpr int kViewsOfEachPoint = 4;
constexpr double kPixelNoise = 0.5;

// Rodrigues' formula, which divides by the angle. Near zero its first-order form takes over. Returning the bare point
// there would have the right value, but no derivative with respect to the rotation.
tf::Tensor rotate(const tf::Tensor& rotation, const tf::Tensor& point) {
  const tf::Tensor angle = tf::norm(rotation);
  const tf::Tensor is_tiny = angle < 1e-8;
  const tf::Tensor axis = rotation / tf::where(is_tiny, 1, angle);
  const tf::Tensor across = tf::cross(axis, point);
  const tf::Tensor rotated = point + tf::sin(angle) * across + (1 - tf::cos(angle)) * tf::cross(axis, across);
  return tf::where(is_tiny, point + tf::cross(rotation, point), rotated);
}

// The pixel at which one camera sees one point.
tf::Tensor project(const tf::Tensor& camera, const tf::Tensor& point) {
  const tf::Tensor local = rotate(camera(tf::Slice{0, 3}), point) + camera(tf::Slice{3, 6});
  return camera(6) * local(tf::Slice{0, 2}) / local(2);
}

tf::Tensor noise(const tf::Shape& shape) { return tf::random::normal(shape, {.dtype = tf::float64}); }

}  // namespace

int main(int argc, char** argv) try {
  int point_count = 60;
  parse_flags(argc, argv, {{"points", &point_count}});

  tf::random::set_seed(1);
  const tf::Tensor points = noise({point_count, 3});
  const tf::Tensor cameras = tf::constant({{0.0, 0.0, 0.0, 0.0, 0.0, 6.0, 800.0},
                                           {0.1, 0.5, 0.0, 1.0, 0.2, 6.0, 820.0},
                                           {-0.1, -0.5, 0.1, -0.5, 0.0, 6.5, 780.0},
                                           {0.5, 0.1, -0.1, 0.2, 0.6, 5.5, 760.0},
                                           {-0.5, 0.3, 0.2, 0.0, -0.5, 6.0, 850.0},
                                           {0.3, -0.8, 0.0, -0.3, 0.3, 7.0, 900.0}});

  // Each observation is of one point by one camera. Every 41st is a mismatch, which is tens of pixels off.
  const tf::Tensor observations = tf::range(point_count * kViewsOfEachPoint);
  const tf::Tensor point_ids = tf::floordiv(observations, kViewsOfEachPoint);
  const tf::Tensor camera_ids = tf::floormod(point_ids + tf::floormod(observations, kViewsOfEachPoint), kCameras);
  const auto predict = [&](const tf::Tensors& scene) {
    return tf::vmap(project)(tf::gather(scene[0], camera_ids), tf::gather(scene[1], point_ids));
  };
  const tf::Tensor is_mismatch = tf::expand_dims(tf::floormod(observations, 41) == 40, 1);
  const tf::Tensor exact = predict({cameras, points});
  const tf::Tensor pixels = exact + kPixelNoise * noise(exact.shape()) + tf::where(is_mismatch, tf::constant(30.0), 0);

  // Moving, turning or scaling the whole scene changes no pixel. So fix the first camera's rotation and translation,
  // and for the scale, one coordinate of the second camera.
  const tf::Tensor row = tf::expand_dims(tf::range(kCameras), 1);
  const tf::Tensor column = tf::range(7);
  const tf::Tensor fixed = ((row == 0) & (column < 6)) | ((row == 1) & (column == 3));

  const tf::Tensor guess_errors = noise(cameras.shape()) * tf::constant({0.02, 0.02, 0.02, 0.05, 0.05, 0.05, 20.0});
  const tf::Tensors guess = {tf::where(fixed, cameras, cameras + guess_errors), points + 0.05 * noise(points.shape())};
  const auto residuals = [&](const tf::Tensors& scene) { return predict(scene) - pixels; };
  const auto fit = tf::solvers::least_squares(residuals, guess,
                                              {.lower = {tf::where(fixed, cameras, -INFINITY), -INFINITY},
                                               .upper = {tf::where(fixed, cameras, INFINITY), INFINITY},
                                               .loss = tf::solvers::Loss::huber,
                                               .loss_scale = 3 * kPixelNoise,
                                               .tolerance = 1e-5});
  if (!fit.converged) throw tf::Error("the fit failed: " + fit.reason);

  tf::print("converged in", fit.iterations, "iterations");
  for (int i = 0; i < kCameras; ++i) {
    std::printf("focal length %.1f +- %.1f, truly %.0f\n", fit.x[0](i, 6).item<double>(),
                fit.standard_errors[0](i, 6).item<double>(), cameras(i, 6).item<double>());
  }
  const tf::Tensor is_outlier = tf::norm(fit.residuals, {.axis = 1}) > 10 * kPixelNoise;
  tf::print("outliers:", observations(is_outlier));
  std::printf("mean error of a point %.3f\n", tf::reduce_mean(tf::norm(fit.x[1] - points, {.axis = 1})).item<double>());
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
