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
  ExportedFunction(const Function& function, const tf::Tensors& examples)
      : ExportedFunction(function, inputs_like(examples), "model", "") {}

  /// Exports to the file `stem`.c, and gives the compiler `further_flags`.
  ExportedFunction(const Function& function, const std::vector<tf::io::InputSpec>& inputs, const std::string& stem,
                   const std::string& further_flags)
      : stem_(stem) {
    const auto noting_outputs = [&](const tf::Tensors& arguments) {
      tf::Tensors results = function(arguments);
      outputs_.clear();
      for (const tf::Tensor& result : results) outputs_.push_back({result.dtype(), result.shape()});
      return results;
    };
    tf::io::export_c(folder_.path(stem + ".c"), noting_outputs, inputs);
    load(inputs.size() + outputs_.size(), further_flags);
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

  std::string header() const { return folder_.read(stem_ + ".h"); }
  std::string source() const { return folder_.read(stem_ + ".c"); }

 private:
  static std::vector<tf::io::InputSpec> inputs_like(const tf::Tensors& examples) {
    std::vector<tf::io::InputSpec> inputs;
    for (const tf::Tensor& example : examples) inputs.push_back({"x", example.dtype(), example.shape()});
    return inputs;
  }

  // The caller's own names look like macros, so no name in the exported code can clash with them.
  std::string caller_source(size_t num_arrays) const {
    std::string name = stem_;
    std::ranges::replace_if(
        name, [](char letter) { return letter == '-' || letter == '.' || letter == ' '; }, '_');
    const bool has_state = header().find("typedef struct") != std::string::npos;
    std::string arguments = has_state ? "&THE_STATE" : "";
    for (size_t i = 0; i < num_arrays; ++i) {
      arguments += (arguments.empty() ? "ALL_ARRAYS[" : ", ALL_ARRAYS[") + std::to_string(i) + "]";
    }

    std::string text = "#include \"" + stem_ + ".c\"\nint CALL_MODEL(void **ALL_ARRAYS) {\n";
    if (has_state) {
      text += "static " + name + "_state THE_STATE; static int NUM_CALLS;\n";
      text += "if (NUM_CALLS++ == 0) " + name + "_init(&THE_STATE);\n";
    }
    return text + "(void)ALL_ARRAYS; return " + name + "(" + arguments + "); }\n";
  }

  void load(size_t num_arrays, const std::string& further_flags) {
    folder_.write("_call.c", caller_source(num_arrays));
    const std::string command = "cd '" + folder_.path("") +
                                "' && cc -std=c99 -pedantic -Wall -Wextra -Wshadow -Werror -O1 -fPIC -shared -nostdlib "
                                "-pipe _call.c -lm -o model.so " +
                                further_flags;
    if (std::system(command.c_str()) != 0) throw std::runtime_error("the exported C does not compile:\n" + source());
    library_ = dlopen(folder_.path("model.so").c_str(), RTLD_NOW);
    if (library_ == nullptr) throw std::runtime_error(dlerror());
    call_ = reinterpret_cast<int (*)(void**)>(dlsym(library_, "CALL_MODEL"));
  }

  ScratchFolder folder_;
  std::string stem_;
  std::vector<tf::TensorSpec> outputs_;
  void* library_ = nullptr;
  int (*call_)(void**) = nullptr;
};
