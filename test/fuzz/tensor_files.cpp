// The readers of files of tensors: IDX, NumPy's two formats, and safetensors.
#include <zlib.h>
#include <algorithm>

#include "lib/io/support/stored_array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/io/io.hpp"
#include "test/fuzz/target.hpp"

namespace tapeflow::fuzz {
namespace {

bool same(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && io::bytes_of(a) == io::bytes_of(b);
}

bool same(const io::NamedTensors& a, const io::NamedTensors& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const auto& x, const auto& y) { return x.first == y.first && same(x.second, y.second); });
}

io::NamedTensors some_tensors() {
  return {{"a/b", constant({{1.5F, -2.0F, 3.0F}, {4.0F, 5.0F, 6.0F}})},
          {"é", constant(int64_t{7})},
          {"flags", constant({true, false})},
          {"none", zeros({2, 0}, float64)}};
}

Texts idx_seeds() {
  const std::string plain = "\0\0\x0b\2\0\0\0\2\0\0\0\3twelve bytes"s;
  gzFile packed = gzopen(kCopy.c_str(), "wb");
  gzwrite(packed, plain.data(), plain.size());
  gzclose(packed);
  return {plain, contents(kCopy)};
}

void fuzz_idx(const std::string& input) {
  succeeds([&] { io::load_idx(kFolder.write("input", input)); });
}

Texts npy_seeds() {
  Texts seeds;
  for (const auto& [name, tensor] : some_tensors()) {
    io::save_npy(kCopy, tensor);
    std::string file = contents(kCopy);
    seeds.push_back(file);
    file.replace(file.find("False"), 5, "True ");  // The same bytes in Fortran order.
    seeds.push_back(file);
  }
  return seeds;
}

void fuzz_npy(const std::string& input) {
  Tensor tensor;
  if (!succeeds([&] { tensor = io::load_npy(kFolder.write("input", input)); })) return;
  io::save_npy(kCopy, tensor);
  require(same(io::load_npy(kCopy), tensor), "a saved array reads back");
}

Texts npz_seeds() {
  Texts seeds;
  for (const bool compressed : {false, true}) {
    io::save_npz(kCopy, some_tensors(), {.compressed = compressed});
    seeds.push_back(contents(kCopy));
  }
  return seeds;
}

void fuzz_npz(const std::string& input) {
  io::NamedTensors tensors;
  if (!succeeds([&] { tensors = io::load_npz(kFolder.write("input", input)); })) return;
  if (!succeeds([&] { io::save_npz(kCopy, tensors); }, kCopy)) return;  // Saving may refuse a name that loaded.
  require(same(io::load_npz(kCopy), tensors), "a saved archive reads back");
}

Texts safetensors_seeds() {
  io::save_safetensors(kCopy, some_tensors(), {{"note", "two\nlines"}});
  return {contents(kCopy), contents("test/fixtures/checkpoint-v1.safetensors")};
}

void fuzz_safetensors(const std::string& input) {
  io::NamedTensors tensors;
  io::Metadata metadata;
  if (!succeeds([&] { tensors = io::load_safetensors(kFolder.write("input", input), &metadata); })) return;
  io::save_safetensors(kCopy, tensors, metadata);
  io::Metadata again;
  require(same(io::load_safetensors(kCopy, &again), tensors) && again == metadata, "saved tensors read back");
}

}  // namespace

constinit const Target kIdx{"idx", idx_seeds, fuzz_idx};
constinit const Target kNpy{"npy", npy_seeds, fuzz_npy};
constinit const Target kNpz{"npz", npz_seeds, fuzz_npz};
constinit const Target kSafetensors{"safetensors", safetensors_seeds, fuzz_safetensors};

}  // namespace tapeflow::fuzz
