// Reading ONNX files: their tensors, functions and external data, and what is refused.
#include <filesystem>

#include "tapeflow/tapeflow.hpp"
#include "test/onnx/load/model_file.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

using namespace std::string_literals;

// A model whose output is one initializer, a vector of `size` elements.
std::string model_of_tensor(int element_type, int64_t size, const std::string& elements) {
  const std::string tensor = field(8, "w") + field(2, element_type) + field(1, size) + elements;
  return GraphFile().add(field(5, tensor)).output("w").model();
}

tf::Tensor read_tensor(int element_type, int64_t size, const std::string& elements) {
  return load_bytes(model_of_tensor(element_type, size, elements)).run({})[0];
}

std::string external(const std::map<std::string, std::string>& entries) {
  std::string fields = field(14, 1);
  for (const auto& [key, value] : entries) fields += field(13, field(1, key) + field(2, value));
  return fields;
}

// A function of the domain "local", from x to y, for a model's list of them.
std::string function_of(const std::string& name, const Names& nodes, const std::string& more_fields = "") {
  std::string fields = field(1, name) + field(10, "local") + field(4, "x") + field(5, "y") + more_fields;
  for (const std::string& node : nodes) fields += field(7, node);
  return field(25, fields);
}

GraphFile with_input() { return GraphFile().input("x", tf::float32, {-1}); }

}  // namespace

TEST_CASE("ONNX tensors are read from bytes and from lists, and narrow types widen") {
  expect_close(read_tensor(10, 2, field(9, "\x00\x3c\x00\xc1"s)), tf::constant({1.0F, -2.5F}));
  expect_close(read_tensor(10, 2, field(5, 0x3c00) + field(5, 0xc100)), tf::constant({1.0F, -2.5F}));
  expect_close(read_tensor(16, 1, field(5, 0x4020)), tf::constant({2.5F}));
  expect_close(read_tensor(3, 2, field(5, -3) + field(5, 4)), tf::constant({-3, 4}));
  expect_close(read_tensor(9, 2, field(9, "\x00\x07"s)), tf::constant({false, true}));
  expect_close(read_tensor(7, 1, field(7, -(int64_t{1} << 40))), tf::constant({-(int64_t{1} << 40)}));
  expect_close(read_tensor(12, 1, field(11, 4'000'000'000)), tf::constant({int64_t{4'000'000'000}}));
  expect_close(read_tensor(1, 1, field(4, "\x00\x00\x20\x40"s)), tf::constant({2.5F}));
  expect_close(read_tensor(11, 0, ""), tf::zeros({0}, tf::float64));
}

TEST_CASE("An ONNX tensor must hold what its shape declares") {
  expect_error([] { read_tensor(1, int64_t{1} << 40, field(9, "abcd")); }, {"model.onnx", "'w'", "it has 4"});
  expect_error([] { read_tensor(7, 1, field(7, 1) + field(7, 2)); }, {"takes 8 bytes"});
  expect_error([] { read_tensor(1, -1, ""); }, {"negative"});
  expect_error([] { read_tensor(8, 0, ""); }, {"string"});
  expect_error([] { read_tensor(99, 0, ""); }, {"99"});
}

TEST_CASE("External ONNX weights are read only from the model's folder") {
  const ScratchFolder folder;
  std::filesystem::create_directories(folder.path("model/data"));
  folder.write("model/data/w.bin", "\x01\x02\x03\x04");
  const std::string outside = folder.write("other.bin", "\x05\x06");
  std::filesystem::create_symlink(outside, folder.path("model/link.bin"));
  const auto read = [&](const std::map<std::string, std::string>& entries) {
    return tf::io::load_onnx(folder.write("model/m.onnx", model_of_tensor(2, 2, external(entries)))).run({})[0];
  };

  expect_values(read({{"location", "data/w.bin"}, {"offset", "1"}, {"length", "2"}}), {2, 3});
  expect_error([&] { read({{"location", "../other.bin"}}); }, {"outside the model's folder"});
  expect_error([&] { read({{"location", outside}}); }, {"outside the model's folder"});
  expect_error([&] { read({{"location", "link.bin"}}); }, {"outside the model's folder"});
  expect_error([&] { read({{"location", "absent.bin"}}); }, {"'absent.bin'", "No such file"});
  expect_error([&] { read({{"location", "data"}}); }, {"'data'"});
  expect_error([&] { read({{"location", "data/w.bin"}, {"offset", "3"}}); }, {"truncated"});
  expect_error([&] { read({{"location", "data/w.bin"}, {"offset", "-1"}}); }, {"offset"});
  expect_error([&] { read({{"location", "data/w.bin"}, {"length", "3"}}); }, {"length"});
}

TEST_CASE("A model and its weights may both be links into one other folder, as in a download cache") {
  const ScratchFolder folder;
  std::filesystem::create_directories(folder.path("blobs"));
  std::filesystem::create_directories(folder.path("snapshot"));
  const std::string model = folder.write("blobs/1", model_of_tensor(2, 2, external({{"location", "m.data"}})));
  std::filesystem::create_symlink(model, folder.path("snapshot/m.onnx"));
  std::filesystem::create_symlink(folder.write("blobs/2", "\x05\x06"), folder.path("snapshot/m.data"));
  expect_values(tf::io::load_onnx(folder.path("snapshot/m.onnx")).run({})[0], {5, 6});
}

TEST_CASE("ONNX functions are inlined with their callers' attributes") {
  const std::string default_slope = field(11, field(1, "slope") + Setting(0.5).fields);
  const std::string functions =
      function_of("Leaky", {node_fields("LeakyRelu", {"x"}, {"y"}, {{"alpha", CallersAttribute{"slope"}}})},
                  default_slope) +
      function_of("Twice",
                  {node_fields("local.Leaky", {"x"}, {"half"}),
                   node_fields("local.Leaky", {"half"}, {"y"}, {{"slope", CallersAttribute{"second"}}})},
                  field(6, "second"));
  const auto calling = [&](const Settings& settings) {
    return load_bytes(with_input().node("local.Twice", {"x"}, {"y"}, settings).output("y").model() + functions);
  };
  expect_values(calling({{"second", 0.25}})(tf::constant({-8.0F})), {-1});
  expect_values(calling({})(tf::constant({-8.0F})), {-2});
  expect_error([&] { calling({{"third", 1}}); }, {"'Twice'", "'third'"});
}

TEST_CASE("ONNX functions cannot grow without end") {
  const std::string caller = with_input().node("local.F0", {"x"}, {"y"}).output("y").model();
  expect_error([&] { load_bytes(caller + function_of("F0", {node_fields("local.F0", {"x"}, {"y"})})); }, {"nested"});

  std::string doubling = function_of("F40", {node_fields("Relu", {"x"}, {"y"}, {{"a", Ints(10'000)}})});
  for (int level = 0; level < 40; ++level) {
    const std::string next = "local.F" + std::to_string(level + 1);
    doubling +=
        function_of("F" + std::to_string(level), {node_fields(next, {"x"}, {"a"}), node_fields(next, {"a"}, {"y"})});
  }
  expect_error([&] { load_bytes(caller + doubling); }, {"once inlined"});
}

TEST_CASE("One error lists all that an ONNX model has and tapeflow lacks") {
  const std::string text_input = field(11, field(1, "text") + field(2, field(1, field(1, 8))));
  const GraphFile branch = GraphFile().node("com.example.Magic", {"c"}, {"inner"}).output("inner");
  const GraphFile graph = with_input()
                              .add(text_input)
                              .node("StringSplit", {"text"}, {"words"})
                              .node("Relu", {"x"}, {"a"}, {{"slope", 2.0}})
                              .node("Gelu", {"a"}, {"b"}, {{"approximate", "cubic"}})
                              .node("Elu", {"b"}, {"c"}, {{"alpha", 1}})
                              .node("If", {"words"}, {"d"}, {{"then_branch", branch}, {"else_branch", branch}})
                              .node("Add", {"d"}, {"y"})
                              .node("Neg", {"x"}, {"fine"})
                              .output("y");
  expect_error([&] { graph.load(); },
               {"'StringSplit' (in 'words')", "Relu with the attribute 'slope'", "Gelu with approximate = 'cubic'",
                "'alpha' is of the wrong kind", "'com.example.Magic'", "Add with 1 inputs", "string (in 'text')"});

  const auto part = graph.load(23, {.outputs = {"fine"}});
  CHECK(part.input_names() == Names{"x"});
  expect_values(part(tf::constant({2.0F})), {-2});
  expect_error([&] { graph.load(23, {.outputs = {"fin"}}); }, {"no value 'fin'"});
}

TEST_CASE("Malformed ONNX files are refused with the cause") {
  const GraphFile good = with_input().node("Neg", {"x"}, {"y"}).output("y");
  expect_error([] { load_bytes(""); }, {"model.onnx", "no ONNX model"});
  expect_error([] { load_bytes("version https://git-lfs.github.com/spec/v1\n"); }, {"Git LFS"});
  expect_error([&] { load_bytes(good.model().substr(0, 20)); }, {"truncated"});
  expect_error([&] { good.load(6); }, {"opset 6"});
  expect_error([&] { good.load(28); }, {"opset 28"});
  expect_error([&] { load_bytes(field(1, 10) + field(7, good.fields())); }, {"which opset"});
  expect_error([] { with_input().node("Neg", {"y"}, {"y"}).output("y").load(); }, {"nothing before it", "'y'"});
  expect_error([] { with_input().node("Neg", {"x"}, {"x"}).output("x").load(); }, {"two values", "'x'"});
  expect_error([] { with_input().output("z").load(); }, {"outputs", "'z'"});
  expect_error([] { with_input().load(); }, {"no outputs"});
}
