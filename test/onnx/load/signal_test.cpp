// ONNX's Fourier transforms, against their defining sums, and its windows and mel filters, against onnxruntime.
#include <complex>
#include <numbers>

#include "test/onnx/load/layer_checks.hpp"

namespace {

tf::Tensor integer(int64_t number) { return tf::constant(number); }

// The transform of a signal [length, 1 or 2], which is cut or padded to `n`.
tf::Tensor summed_transform(const tf::Tensor& signal, int64_t n) {
  const std::vector<double> values = signal.to_vector<double>();
  const int64_t parts = signal.shape()[1];
  std::vector<std::vector<double>> bins;
  for (int64_t k = 0; k < n; ++k) {
    std::complex<double> sum = 0;
    for (int64_t j = 0; j < std::min(n, signal.shape()[0]); ++j) {
      const std::complex<double> value(values[j * parts], parts == 2 ? values[j * parts + 1] : 0);
      sum += value * std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(j * k % n) / static_cast<double>(n));
    }
    bins.push_back({sum.real(), sum.imag()});
  }
  return tf::constant(bins);
}

}  // namespace

TEST_CASE("ONNX's DFT of short, composite and prime lengths") {
  for (const int64_t n : {1, 2, 7, 12, 521, 600, 2 * 521}) {
    CAPTURE(n);
    const tf::Tensor complex = waves({2, n, 2});
    const tf::Tensor spectrum = run_op("DFT", {complex})[0];
    expect_close(spectrum(1), summed_transform(complex(1), n), 1e-10);
    expect_close(run_op("DFT", {spectrum}, {{"inverse", 1}})[0], complex, 1e-10);

    const tf::Tensor real = waves({2, n, 1});
    const tf::Tensor half = run_op("DFT", {real}, {{"onesided", 1}})[0];
    expect_close(half(1), summed_transform(real(1), n)(tf::Slice{0, n / 2 + 1}), 1e-10);
    expect_close(run_op("DFT", {half, integer(n)}, {{"onesided", 1}, {"inverse", 1}})[0], real, 1e-10);
  }
}

TEST_CASE("ONNX's DFT takes a length and an axis") {
  const tf::Tensor x = waves({2, 5, 3, 2});
  for (const int64_t n : {4, 8}) {
    const tf::Tensor spectrum = run_op("DFT", {x, integer(n), integer(-3)})[0];
    expect_close(spectrum(1, tf::all, 2), summed_transform(x(1, tf::all, 2), n));
    expect_close(run_op("DFT", {x, integer(n)}, {}, {.opset = 17})[0], spectrum);
  }
  expect_transforms(model_of_op("DFT", {x}), {x});
  for (const int64_t n : {521, 600}) {
    expect_transforms(model_of_op("DFT", {waves({1, 3, 1}), integer(n)}), {waves({1, 3, 1})});
  }

  expect_error([&] { run_op("DFT", {x, {}, integer(-1)}); }, {"last axis"});
  expect_error([&] { run_op("DFT", {x, integer(0)}); }, {"length", "not 0"});
  expect_error([&] { run_op("DFT", {x, integer(int64_t{1} << 40)}); }, {"length", "16777216"});
  expect_error([&] { run_op("DFT", {x}, {{"onesided", 1}}); }, {"complex", "one-sided"});
  expect_error([&] { run_op("DFT", {waves({2, 3})}); }, {"1 or 2 parts"});
}

TEST_CASE("a long DFT is accurate in float32") {
  constexpr int64_t kPrime = 100003;  // A basis would take 80 GB.
  const tf::Tensor angles = tf::range(kPrime, tf::float64) * (2 * std::numbers::pi * 777 / kPrime);
  const tf::Tensor tone = tf::cast(tf::stack({tf::cos(angles), tf::sin(angles)}, 1), tf::float32);
  const tf::Tensor spike = tf::pad(tf::ones({1, 1}), {{777, kPrime - 778}, {0, 1}});
  expect_close(model_of_op("DFT", {tone})(tone) / kPrime, spike);
}

TEST_CASE("ONNX's STFT transforms windowed frames, of a signal of any length") {
  const tf::Tensor signal = waves({2, 15, 1});
  const tf::Tensor window = waves({6}, 1);
  const tf::Tensors inputs = {signal, integer(4), window};
  const tf::Tensor spectra = run_op("STFT", inputs)[0];
  REQUIRE(spectra.shape() == tf::Shape{2, 3, 4, 2});
  const tf::Tensor frame = signal(1, tf::Slice{8, 14});
  expect_close(spectra(1, 2), summed_transform(frame * tf::expand_dims(window, 1), 6)(tf::Slice{0, 4}));
  expect_values(spectra(1, 2, 3, 1), {0}, 0);
  expect_close(run_op("STFT", {signal, integer(4), {}, integer(6)}, {{"onesided", 0}})[0](1, 2),
               summed_transform(frame, 6));
  expect_close(run_op("STFT", {tf::squeeze(signal, {2}), integer(4), window})[0], spectra);

  const tf::io::OnnxModel model = model_of_op("STFT", inputs);
  expect_transforms(model_of_op("STFT", inputs, {}, {.num_fed = 3}), inputs);
  const auto traced = tf::function([&](const tf::Tensor& x) { return model(x); }, {.input_shapes = {{-1, -1, 1}}});
  expect_close(traced(signal), spectra);
  expect_error([&] { traced(waves({2, 5, 1})); }, {"frames of 6", "signal of 5"});
  expect_error([&] { run_op("STFT", {signal, integer(0), window}); }, {"STFT", "0 apart"});
  expect_error([&] { run_op("STFT", {signal, integer(4), window, integer(8)}); }, {"window", "[8]"});
}

TEST_CASE("ONNX's windows and mel filters") {
  expect_values(run_op("HannWindow", {integer(4)})[0], {0, 0.5, 1, 0.5});
  expect_values(run_op("HammingWindow", {integer(4)}, {{"periodic", 0}})[0], {0.086957, 0.771739, 0.771739, 0.086957});
  expect_close(run_op("BlackmanWindow", {integer(4)}, {{"output_datatype", 11}})[0],
               tf::constant({0.0, 0.34, 1.0, 0.34}));

  tf::Tensors inputs = {integer(2), integer(16), integer(8000), tf::constant(100.0F), tf::constant(4000.0F)};
  const tf::Tensor filters = run_op("MelWeightMatrix", inputs)[0];
  CHECK(filters.shape() == tf::Shape{9, 2});
  expect_values(filters, {0, 0, 1, 0, 0, 1, 0, 0.5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  inputs[2] = integer(0);
  expect_error([&] { run_op("MelWeightMatrix", inputs); }, {"MelWeightMatrix", "rate of 0"});
}
