// The binary formats (IDX, safetensors, npy and npz), the names in them, and PyTorch's order of axes.
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <zlib.h>

#include <csignal>
#include <limits>

#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/io/io.hpp"
#include "tapeflow/pytorch_layout.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

using namespace std::string_literals;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The values' bytes, little-endian.
template <class T>
std::string raw(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

std::string idx_header(char type, std::initializer_list<uint32_t> extents) {
  std::string header = {0, 0, type, static_cast<char>(extents.size())};
  for (const uint32_t extent : extents) header += raw({__builtin_bswap32(extent)});
  return header;
}

std::string gzipped(const ScratchFolder& folder, const std::string& content, const char* mode = "wb") {
  gzFile file = gzopen(folder.path("packed").c_str(), mode);
  gzwrite(file, content.data(), content.size());
  gzclose(file);
  return folder.read("packed");
}

std::string safetensors(const std::string& header, const std::string& data) {
  return raw<uint64_t>({header.size()}) + header + data;
}

std::string npy(const std::string& dtype, const std::string& order, const std::string& shape, const std::string& data) {
  const std::string dict = "{'descr': " + dtype + ", 'fortran_order': " + order + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\x01\x00"s + raw({static_cast<uint16_t>(dict.size())}) + dict + data;
}

tf::io::NamedTensors every_dtype() {
  return {{"float32", tf::constant({{1.5F, -2.0F, 1e-40F}, {0.1F, 4.0F, 5.0F}})},
          {"float64", tf::constant(0.1)},
          {"int32", tf::constant({-7, 8, 9})},
          {"int64", tf::constant({int64_t{1} << 40})},
          {"layer/uint8", tf::constant({1, 255, 3}, tf::uint8)},
          {"bool \"é\"", tf::constant({true, false, true})},
          {"empty", tf::zeros({2, 0, 3})}};
}

void expect_same(const tf::io::NamedTensors& got, const tf::io::NamedTensors& want) {
  REQUIRE(got.size() == want.size());
  for (const auto& [name, tensor] : want) expect_close(got.at(name), tensor, 0);
}

// Loading any proper prefix of the file must give an error that names the file.
template <class Load>
void expect_truncations_refused(const ScratchFolder& folder, const std::string& whole, Load load) {
  for (size_t length = 0; length < whole.size(); ++length) {
    INFO("cut to " << length << " of " << whole.size());
    expect_error([&] { load(folder.write("cut", whole.substr(0, length))); }, {"/cut: "});
  }
}

constexpr int kRefusedWithPath = 3;
constexpr int kOtherError = 4;

// Imitates a full disk: a child process saves 400 kB under a file size limit of 100 kB. Returns its wait status.
int save_past_size_limit(const std::string& path, void (*on_limit)(int)) {
  const tf::io::NamedTensors large = {{"x", tf::ones({100000})}};
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limit{100000, 100000};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, on_limit);
    try {
      tf::io::save_safetensors(path, large);
    } catch (const tf::Error& error) {
      _exit(std::string(error.what()).starts_with(path + ": cannot write it") ? kRefusedWithPath : kOtherError);
    }
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace

TEST_CASE("IDX files load, plain and gzipped") {
  const ScratchFolder folder;
  const auto check = [&](const std::string& content, const tf::Tensor& want) {
    expect_close(tf::io::load_idx(folder.write("plain", content)), want, 0);
    expect_close(tf::io::load_idx(folder.write("a.gz", gzipped(folder, content))), want, 0);
  };
  check(idx_header(0x08, {2, 2}) + "\x01\x02\x03\xff", tf::constant({{1, 2}, {3, 255}}, tf::uint8));
  check(idx_header(0x09, {1}) + "\xfe", tf::constant({-2}));
  check(idx_header(0x0B, {2}) + "\x01\x02\xff\xfe", tf::constant({258, -2}));
  check(idx_header(0x0C, {}) + "\x00\x01\x00\x02"s, tf::constant(65538));
  check(idx_header(0x0D, {1}) + "\x3f\xc0\x00\x00"s, tf::constant({1.5F}));
  check(idx_header(0x0E, {1}) + "\xc0\x04\0\0\0\0\0\0"s, tf::constant({-2.5}));
  check(idx_header(0x08, {0, 28}), tf::zeros({0, 28}, tf::uint8));
  check(idx_header(0x09, {40000}) + std::string(40000, '\xfd'), tf::fill({40000}, -3));

  const std::string members =
      gzipped(folder, idx_header(0x08, {3}) + "a") + gzipped(folder, "") + gzipped(folder, "bc");
  for (const std::string& content : {members, members + std::string(512, '\0')}) {
    expect_values(tf::io::load_idx(folder.write("joined.gz", content)), {'a', 'b', 'c'});
  }
}

TEST_CASE("bad IDX files are refused by name") {
  const ScratchFolder folder;
  const auto load = [](const std::string& path) { tf::io::load_idx(path); };
  const auto refuse = [&](const std::string& content, const char* reason) {
    expect_error([&] { load(folder.write("bad.idx", content)); }, {"bad.idx", reason});
  };
  expect_error([&] { load(folder.path("absent")); }, {"absent", "No such file"});
  expect_error([&] { load(folder.path("")); }, {"folder"});
  mkfifo(folder.path("pipe").c_str(), 0600);
  expect_error([&] { load(folder.path("pipe")); }, {"regular file"});

  const std::string good = idx_header(0x08, {2, 3}) + "abcdef";
  expect_truncations_refused(folder, good, load);
  expect_truncations_refused(folder, gzipped(folder, good), load);
  refuse("<html>not found</html>", "not an IDX file");
  refuse(good + "g", "more data");
  refuse(idx_header(0x08, {60000, 60000, 28}), "truncated");
  refuse(idx_header(0x08, {~0U, ~0U, ~0U}), "too large");
  refuse(idx_header(0x08, {1, 1, 1, 1, 1, 1, 1, 1, 1}) + "a", "highest rank");

  std::string wrong_checksum = gzipped(folder, good);
  wrong_checksum[wrong_checksum.size() - 6] ^= 1;
  refuse(wrong_checksum, "damaged");
  const std::string large = gzipped(folder, idx_header(0x08, {1 << 20}) + std::string(1 << 20, 'a'));
  refuse(large.substr(0, large.size() - 6), "truncated");
  refuse(gzipped(folder, good + std::string(1 << 20, '\0')), "more data");
  refuse(gzipped(folder, idx_header(0x08, {1 << 30})), "cannot hold");

  // This file is large enough to hold the 300 MB that it declares, so only max_expansion prevents the allocation.
  refuse(gzipped(folder, idx_header(0x08, {300000000}) + std::string(400000, '\0'), "wb0"), "max_expansion");
  expect_error([&] { tf::io::load_idx(folder.path("bad.idx"), {.max_expansion = 1000}); }, {"truncated"});
}

TEST_CASE("safetensors files keep every dtype and their metadata") {
  const ScratchFolder folder;
  const tf::io::Metadata written = {{"format", "1"}, {"note", "two\nlines"}};
  tf::io::save_safetensors(folder.path("a"), every_dtype(), written);
  tf::io::Metadata read;
  expect_same(tf::io::load_safetensors(folder.path("a"), &read), every_dtype());
  CHECK(read == written);

  tf::io::save_safetensors(folder.path("a"), {});
  CHECK(tf::io::load_safetensors(folder.path("a"), &read).empty());
  CHECK(read.empty());

  tf::io::save_safetensors(folder.path("a"), {{"x", tf::constant({7})}});
  CHECK(folder.read("a") ==
        safetensors(R"({"x":{"data_offsets":[0,4],"dtype":"I32","shape":[1]}}  )", raw<int32_t>({7})));
}

TEST_CASE("narrow safetensors types widen") {
  const ScratchFolder folder;
  const auto load = [&](const std::string& dtype, int count, const std::string& data) {
    const std::string header = R"({"x":{"dtype":")" + dtype + R"(","shape":[)" + std::to_string(count) +
                               R"(],"data_offsets":[0,)" + std::to_string(data.size()) + "]}}";
    return tf::io::load_safetensors(folder.write("a", safetensors(header, data))).at("x");
  };
  expect_values(load("F16", 6, raw<uint16_t>({0x3c00, 0xc100, 0x0001, 0x7bff, 0xfc00, 0x7e00})),
                {1, -2.5, 0x1p-24, 65504, -kInfinity, NAN}, 0);
  expect_close(load("BF16", 2, raw<uint16_t>({0x3fc0, 0xc2f7})), tf::constant({1.5F, -123.5F}), 0);
  expect_close(load("U16", 1, raw<uint16_t>({65535})), tf::constant({65535}), 0);
  expect_close(load("U32", 1, raw<uint32_t>({4000000000})), tf::constant({int64_t{4000000000}}), 0);
  expect_close(load("BOOL", 2, "\x00\x07"s), tf::constant({false, true}), 0);
  expect_error([&] { load("U64", 1, raw<uint64_t>({~uint64_t{0}})); }, {"'x'", "18446744073709551615"});
  expect_error([&] { load("F8_E4M3", 1, "a"); }, {"'x'", "F8_E4M3"});
}

TEST_CASE("bad safetensors files are refused by name") {
  const ScratchFolder folder;
  const auto load = [](const std::string& path) { tf::io::load_safetensors(path); };
  const auto refuse = [&](const std::string& header, const char* reason) {
    expect_error([&] { load(folder.write("bad", safetensors(header, "abcd"))); }, {"/bad: ", reason});
  };
  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return R"({"dtype":"U8","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  refuse("[1]", "JSON object");
  refuse(std::string(100000, '['), "nested");
  refuse(R"({"x":{"shape":)" + std::string(100000, '['), "nested");
  refuse(std::string((16 << 20) + 1, ' '), "limit");
  refuse(R"({"x":5})", "dtype");
  refuse(R"({"__metadata__":{"a":1}})", "metadata");
  for (const char* shape : {"[-1]", "[4.0]", "4", "[18446744073709551615]"}) {
    refuse("{\"x\":" + entry(shape, "[0,4]") + "}", "list of counts");
  }
  refuse("{\"x\":" + entry("[4]", "[4,0]") + "}", "data_offsets");
  refuse("{\"x\":" + entry("[5]", "[0,4]") + "}", "[5]");
  refuse("{\"x\":" + entry("[3]", "[0,3]") + "}", "more data");
  refuse("{\"x\":" + entry("[1000000000000]", "[0,1000000000000]") + "}", "truncated");
  refuse("{\"x\":" + entry("[4]", "[0,4]") + ",\"y\":" + entry("[2]", "[2,4]") + "}", "'y' starts at byte 2");

  tf::io::save_safetensors(folder.path("good"), {{"x", tf::ones({3})}});
  expect_truncations_refused(folder, folder.read("good"), load);
}

TEST_CASE("npy files load in either order, either endianness and any version") {
  const ScratchFolder folder;
  const auto load = [&](const std::string& content) { return tf::io::load_npy(folder.write("a.npy", content)); };
  for (const auto& [name, tensor] : every_dtype()) {
    tf::io::save_npy(folder.path("a.npy"), tensor);
    expect_close(tf::io::load_npy(folder.path("a.npy")), tensor, 0);
    CHECK(folder.read("a.npy").find('\n', 10) % 64 == 63);
  }
  expect_close(load(npy("'>i2'", "False", "(2L,)", "\x01\x02\xff\xfe")), tf::constant({258, -2}), 0);
  expect_close(load(npy("'>f2'", "True", "()", "\xc1\x00"s)), tf::constant(-2.5F), 0);
  expect_close(load(npy("'<f8'", "True", "(0, 3)", "")), tf::zeros({0, 3}, tf::float64), 0);
  expect_close(load(npy("'|i1'", "True", "(2, 3, 2)", raw<int8_t>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}))),
               tf::constant({0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11}, {2, 3, 2}), 0);
  const std::string dict = R"({"shape":(1,),"fortran_order":False,"descr":"|u1"})";
  expect_values(load("\x93NUMPY\x02\x00"s + raw({static_cast<uint32_t>(dict.size())}) + dict + "A"), {65});
}

TEST_CASE("Fortran order loads for every size of element, up to the highest rank") {
  const ScratchFolder folder;
  for (const tf::DType dtype : {tf::uint8, tf::float32, tf::int64}) {
    for (const tf::Shape& shape : {tf::Shape{37, 5}, tf::Shape{1, 9}, tf::Shape{2, 1, 3, 2, 2, 1, 2, 5}}) {
      const tf::Tensor tensor = tf::reshape(tf::cast(tf::range(shape.num_elements()), dtype), shape);
      // The transpose in C order has the bytes of the tensor in Fortran order.
      tf::io::save_npy(folder.path("transpose"), tf::transpose(tensor));
      tf::io::save_npy(folder.path("plain"), tensor);
      const size_t data_bytes = tensor.size() * tf::size_of(dtype);
      std::string header = folder.read("plain");
      header.resize(header.size() - data_bytes);
      header.replace(header.find("False"), 5, "True ");
      const std::string transpose = folder.read("transpose");
      const std::string data = transpose.substr(transpose.size() - data_bytes);
      expect_close(tf::io::load_npy(folder.write("fortran", header + data)), tensor, 0);
    }
  }
}

TEST_CASE("bad npy files are refused by name") {
  const ScratchFolder folder;
  const auto load = [](const std::string& path) { tf::io::load_npy(path); };
  const auto refuse = [&](const std::string& content, const char* reason) {
    expect_error([&] { load(folder.write("bad.npy", content)); }, {"bad.npy: ", reason});
  };
  expect_truncations_refused(folder, npy("'<f4'", "False", "(2,)", "abcdefgh"), load);
  refuse(npy("'|O'", "False", "(1,)", "pickle"), "pickled");
  refuse(npy("[('a', '<f4')]", "False", "(1,)", "abcd"), "records");
  refuse(npy("'<c8'", "False", "(1,)", "abcdefgh"), "'<c8'");
  refuse(npy("'<'", "False", "(1,)", "ab"), "not supported");
  refuse(npy("'<f4'", "False", "(1,)", "abcde"), "more data");
  refuse(npy("'<f4'", "False", "(1000000, 1000000)", "abcd"), "truncated");
  refuse(npy("'<f4'", "False", "(4294967296, 4294967296)", ""), "too large");
  for (const char* shape : {"(-1,)", "(1.5,)", "(1 1)", "(99999999999999999999,)", "1"}) {
    refuse(npy("'<f4'", "False", shape, "abcd"), "malformed");
  }
  refuse("\x93NUMPY\x01\x00\x02\x00{}"s, "lacks");
  refuse("\x93NUMPY\x02\x00\xff\xff\xff\xff"s, "limit");
  refuse("\x93NUMPY\x09\x00\x02\x00{}"s, "version 9.0");
  refuse("PK\3\4 and so on", "load_npz");
}

TEST_CASE("npz archives keep every dtype, stored and deflated") {
  const ScratchFolder folder;
  tf::io::NamedTensors tensors = every_dtype();
  tensors["large.npy"] = tf::ones({300000});
  for (const bool compressed : {false, true}) {
    tf::io::save_npz(folder.path("a.npz"), tensors, {.compressed = compressed});
    CHECK((folder.read("a.npz").size() < 10000) == compressed);
    const tf::io::NamedTensors loaded = tf::io::load_npz(folder.path("a.npz"));
    expect_same(loaded, tensors);
  }
  tf::io::save_npz(folder.path("a.npz"), {});
  CHECK(tf::io::load_npz(folder.path("a.npz")).empty());
  expect_error([&] { tf::io::save_npz(folder.path("a.npz"), {{"\xff", tf::ones({})}}); }, {"a.npz", "UTF-8"});
  CHECK(folder.file_count() == 1);
}

TEST_CASE("bad npz archives are refused by name") {
  const ScratchFolder folder;
  const auto load = [](const std::string& path) { tf::io::load_npz(path); };
  const auto refuse = [&](const std::string& content, const char* reason) {
    expect_error([&] { load(folder.write("bad.npz", content)); }, {"bad.npz: ", reason});
  };
  // Changes the unpacked size that the archive's directory gives for its last member.
  const auto claiming = [](std::string archive, uint32_t size) {
    constexpr size_t kSizeOffset = 24;
    return archive.replace(archive.rfind("PK\1\2") + kSizeOffset, sizeof(size), raw({size}));
  };
  tf::io::save_npz(folder.path("good"), {{"x", tf::constant({'a', 'b', 'c'}, tf::uint8)}});
  std::string good = folder.read("good");
  expect_truncations_refused(folder, good, load);
  refuse(claiming(good, 1 << 30), "cannot hold");
  refuse(claiming(good, 200), "more data");

  // Lists the one member twice in the directory. The record after the directory has the number of its entries, twice,
  // and its size.
  tf::io::save_npz(folder.path("one"), {{"x", tf::ones({100})}});
  std::string overlapping = folder.read("one");
  const size_t start = overlapping.rfind("PK\1\2");
  const size_t length = overlapping.rfind("PK\5\6") - start;
  constexpr size_t kCountsOffset = 8;
  const std::string counts_and_size = raw<uint16_t>({2, 2}) + raw({static_cast<uint32_t>(2 * length)});
  overlapping.replace(start + length + kCountsOffset, counts_and_size.size(), counts_and_size);
  overlapping.insert(start, overlapping.substr(start, length));
  refuse(overlapping, "members take more");

  good.replace(good.find("abc"), 3, "abd");
  refuse(good, "CRC");

  tf::io::save_npz(folder.path("good"), {{"x", tf::ones({100000})}});
  refuse(claiming(folder.read("good"), 300000000), "max_expansion");
}

TEST_CASE("a save that fails or is killed leaves the previous file whole") {
  const ScratchFolder folder;
  const std::string path = folder.write("model", "previous");
  expect_error([&] { tf::io::save_safetensors(path, {{"x", tf::Tensor()}}); }, {"model", "'x'", "empty handle"});
  expect_error([&] { tf::io::save_safetensors(path, {{"\xff", tf::ones({})}}); }, {"UTF-8"});
  expect_error([&] { tf::io::save_safetensors(path, {{"__metadata__", tf::ones({})}}); }, {"reserves"});
  expect_error([&] { tf::io::save_safetensors(folder.path("no/such"), {}); }, {"no/such", "No such file"});

  const int refused = save_past_size_limit(path, SIG_IGN);
  CHECK(WIFEXITED(refused));
  CHECK(WEXITSTATUS(refused) == kRefusedWithPath);
  CHECK(folder.file_count() == 1);

  const int killed = save_past_size_limit(path, [](int) { std::raise(SIGKILL); });
  CHECK(WIFSIGNALED(killed));
  CHECK(WTERMSIG(killed) == SIGKILL);
  CHECK(folder.read("model") == "previous");
}

TEST_CASE("a save keeps links and permissions, and replaces only regular files") {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  fs::permissions(folder.write("real", "previous"), fs::perms(0660));
  fs::create_symlink("real", folder.path("link"));
  tf::io::save_safetensors(folder.path("link"), every_dtype());
  CHECK(fs::is_symlink(folder.path("link")));
  CHECK(fs::status(folder.path("real")).permissions() == fs::perms(0660));
  expect_same(tf::io::load_safetensors(folder.path("real")), every_dtype());

  mkfifo(folder.path("pipe").c_str(), 0600);
  expect_error([&] { tf::io::save_safetensors(folder.path("pipe"), {}); }, {"pipe", "regular file"});
  CHECK(folder.file_count() == 3);
}

TEST_CASE("a mistyped name gets the nearest ones") {
  const ScratchFolder folder;
  std::map<std::string, tf::Tensor> plain;
  for (const char* name : {"a", "b", "h.0.bias", "h.0.weight", "h.1.weight", "transformer.wte.weight"}) {
    plain[name] = tf::ones({1});
  }
  tf::io::save_npz(folder.path("npz"), plain);
  tf::io::save_safetensors(folder.path("safe"), plain, {{"epoch", "3"}});
  tf::io::Metadata metadata;
  const tf::io::NamedTensors weights = tf::io::load_safetensors(folder.path("safe"), &metadata);
  expect_error([&] { weights.at("h.0.wieght"); }, {"'h.0.wieght'", "are 'h.0.weight', 'h.1.weight'"});
  expect_error([&] { weights.at("wte.weight"); }, {"are 'transformer.wte.weight'"});
  expect_error([&] { tf::io::load_npz(folder.path("npz")).at("h.0.bais"); }, {"'h.0.bais'", "are 'h.0.bias'"});
  expect_error([&] { metadata.at("epochs"); }, {"'epochs'", "is 'epoch'"});
  expect_error([] { tf::io::NamedTensors().at("w"); }, {"'w'", "no names"});

  std::map<std::string, std::string> texts;
  plain = tf::io::load_safetensors(folder.path("safe"), &texts);
  CHECK(plain.size() == 6);
  CHECK(texts == metadata);
}

TEST_CASE("PyTorch's layouts convert") {
  const tf::Tensor x = tf::constant({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {2, 3, 2});
  expect_close(tf::io::from_pytorch_kernel(x), tf::constant({0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11}, {2, 3, 2}), 0);
  expect_close(tf::io::to_channels_last(x), tf::constant({0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11}, {2, 2, 3}), 0);
  CHECK(tf::io::from_pytorch_kernel(tf::zeros({2, 3})).shape() == tf::Shape{3, 2});
  CHECK(tf::io::from_pytorch_kernel(tf::zeros({2, 3, 4, 5})).shape() == tf::Shape{4, 5, 3, 2});
  CHECK(tf::io::to_channels_first(tf::zeros({2, 3, 4, 5})).shape() == tf::Shape{2, 5, 3, 4});

  const tf::Tensor depthwise = tf::constant({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {6, 1, 1, 2});
  expect_close(tf::io::from_pytorch_depthwise_kernel(depthwise, 3),
               tf::constant({0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11}, {1, 2, 3, 2}), 0);
  expect_error([&] { tf::io::from_pytorch_depthwise_kernel(depthwise, 4); }, {"[6, 1, 1, 2]", "4 * multiplier"});
  expect_error([] { tf::io::from_pytorch_kernel(tf::zeros({3})); }, {"from_pytorch_kernel", "[3]"});
}
