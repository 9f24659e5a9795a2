// Exports a function as C, compiles that as strictly as a compiler allows, and calls it.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tapeflow/constant.hpp"
#include "tapeflow/graph/graph.hpp"
#include "tapeflow/io/export_c.hpp"
#include "test/support/scratch_folder.hpp"

namespace tf = tapeflow;

class ExportedFunction {
 public:
  using Function = std::function<tf::Tensors(const tf::Tensors&)>;

  /// For inputs with the dtypes and shapes of the examples. Throws a tf::Error if the function cannot be exported.
  ExportedFunction(const Function& function, const tf::Tensors& examples) {
    std::vector<tf::io::InputSpec> inputs;
    for (const tf::Tensor& example : examples) inputs.push_back({"x", example.dtype(), example.shape()});
    const auto noting_outputs = [&](const tf::Tensors& arguments) {
      tf::Tensors results = function(arguments);
      outputs_.clear();
      for (const tf::Tensor& result : results) outputs_.push_back({result.dtype(), result.shape()});
      return results;
    };
    tf::io::export_c(folder_.path("model.c"), noting_outputs, inputs);
    load(inputs.size() + outputs_.size());
  }
  ExportedFunction(const ExportedFunction&) = delete;
  ~ExportedFunction() { dlclose(library_); }

  /// Gives nothing if the C function returns a failure. Its state lasts from one call to the next.
  std::optional<tf::Tensors> try_call(const tf::Tensors& inputs) const {
    std::vector<std::shared_ptr<void>> arrays;
    std::vector<void*> addresses;
    const auto add_array = [&](const tf::TensorSpec& spec) {
      // Bytes of 1 are valid in any dtype, and show an element that was not written.
      const auto bytes = std::make_shared<std::vector<char>>(spec.shape.num_elements() * size_of(spec.dtype), 1);
      arrays.push_back(bytes);
      addresses.push_back(bytes->data());
    };
    for (const tf::Tensor& input : inputs) {
      add_array({input.dtype(), input.shape()});
      tf::visit_dtype(input.dtype(), [&]<class T>() {
        const auto values = input.values<T>();
        std::copy(values.begin(), values.end(), static_cast<T*>(addresses.back()));
      });
    }
    for (const tf::TensorSpec& output : outputs_) add_array(output);
    if (call_(addresses.data()) != 0) return std::nullopt;

    tf::Tensors results;
    for (const tf::TensorSpec& output : outputs_) {
      tf::visit_dtype(output.dtype, [&]<class T>() {
        const auto* first = static_cast<const T*>(addresses[inputs.size() + results.size()]);
        results.push_back(tf::constant(std::vector<T>(first, first + output.shape.num_elements()), output.shape));
      });
    }
    return results;
  }

  tf::Tensors operator()(const tf::Tensors& inputs) const { return try_call(inputs).value(); }

  std::string header() const { return folder_.read("model.h"); }
  std::string source() const { return folder_.read("model.c"); }

 private:
  void load(size_t num_arrays) {
    const bool has_state = header().find("model_init") != std::string::npos;
    std::string arguments = has_state ? "&state" : "";
    for (size_t i = 0; i < num_arrays; ++i) {
      arguments += (arguments.empty() ? "arrays[" : ", arrays[") + std::to_string(i) + "]";
    }
    const std::string start =
        has_state ? "static model_state state; static int calls; if (calls++ == 0) model_init(&state);" : "";
    folder_.write("call.c", "#include \"model.c\"\nint call(void **arrays) { " + start +
                                " (void)arrays; return model(" + arguments + "); }\n");

    const std::string command = "cd '" + folder_.path("") +
                                "' && cc -std=c99 -pedantic -Wall -Wextra -Wshadow -Werror -O1 -fPIC -shared -nostdlib "
                                "-pipe call.c -lm -o model.so";
    if (std::system(command.c_str()) != 0) throw std::runtime_error("the exported C does not compile:\n" + source());
    library_ = dlopen(folder_.path("model.so").c_str(), RTLD_NOW);
    if (library_ == nullptr) throw std::runtime_error(dlerror());
    call_ = reinterpret_cast<int (*)(void**)>(dlsym(library_, "call"));
  }

  ScratchFolder folder_;
  std::vector<tf::TensorSpec> outputs_;
  void* library_ = nullptr;
  int (*call_)(void**) = nullptr;
};
