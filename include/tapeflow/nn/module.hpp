// Module, the base class of every layer and model, and Sequential, which chains layers.
//
// See docs/guide/modules.md for examples.
#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/scope_guard.hpp"
#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

class Module;
class ModuleRecord;

/// A variable and its path within a module, as in "encoder/0/kernel".
struct NamedVariable {
  std::string name;   ///< The names of the sub-modules and of the variable, joined by slashes.
  Variable variable;  ///< A handle to the module's variable, not a copy of its value.
};

/// The list to which `Module::list_parts` adds a module's variables and sub-modules. Names must differ from each other,
/// and must not contain "/". A module that leaves out a variable or a sub-module of its own throws when it is first
/// used.
class Parts {
 public:
  /// Adds a weight. An empty handle is skipped, so an optional weight needs no `if`.
  void add(std::string name, const Variable& weight);
  /// Adds a variable that is saved and cloned but never trained, such as a moving average.
  void add_state(std::string name, const Variable& state);
  /// Adds a sub-module.
  void add(std::string name, const Module& module);
  void add(std::string name, const Module&& module) = delete;
  /// Adds weights or sub-modules, which are named `name/0`, `name/1` and so on.
  template <class Item>
  void add(const std::string& name, const std::vector<Item>& items) {
    Parts list;
    for (size_t i = 0; i < items.size(); ++i) list.add(std::to_string(i), items[i]);
    add_list(name, std::move(list));
  }
  /// Leaves out a member on purpose, such as a cache or a target network. It is not trained, saved or cloned, and
  /// does not follow `set_training`.
  void omit(const Variable& variable);
  void omit(const Module& module);
  void omit(const Module&& module) = delete;

 private:
  friend class ModuleTree;
  struct Part {
    std::string name;
    const Module* module = nullptr;
    Variable variable = {};
    bool is_state = false;
  };

  Parts() = default;
  void add_list(const std::string& name, Parts list);

  std::vector<Part> parts_;
  std::vector<Part> omitted_;
};

/// The base class of layers and models. A derived class holds its variables and sub-modules as plain members, names
/// them in `list_parts`, and computes in `forward`. A module can be moved but not copied, so two modules never share
/// weights by accident.
///
///     struct Gated : tf::nn::Module {
///       tf::nn::Dense value{8, 8}, gate{8, 8};
///       void list_parts(tf::nn::Parts& parts) const override {
///         parts.add("value", value);
///         parts.add("gate", gate);
///       }
///       tf::Tensor forward(const tf::Tensor& x) const override { return value(x) * tf::sigmoid(gate(x)); }
///     };
class Module {
 public:
  virtual ~Module();

  /// Applies the module to an input, by calling `forward`.
  Tensor operator()(const Tensor& x) const;

  /// Its variables and those of its sub-modules with their paths, in the order of `list_parts`. A shared variable
  /// appears only once.
  std::vector<NamedVariable> named_variables() const;
  /// The variables of `named_variables()`, without their names.
  Variables variables() const;
  /// The weights that are trainable now, to pass to an optimizer. Frozen weights are left out, and so is state from
  /// `Parts::add_state`.
  Variables trainable_variables() const;
  /// Freezes or unfreezes all its weights and those of its sub-modules.
  void set_trainable(bool trainable) const;

  /// Returns a snapshot of each of its `variables()`, state included. Later training does not change them.
  Tensors get_weights() const;
  /// Assigns one tensor to each of its `variables()`, in order. If their number, a dtype or a shape is wrong, it throws
  /// and changes nothing. Checkpoints, optimizers and traced functions go on with the new values.
  ///
  /// Inside a traced function, `get_weights` and `set_weights` act on each call. Anywhere else, even under a Graph,
  /// they act at once.
  void set_weights(const Tensors& weights) const;

  /// Whether it is in training mode, in which Dropout drops elements and BatchNorm updates its statistics. Otherwise it
  /// is in evaluation mode. A new module is in training mode.
  bool training() const;
  /// Sets the mode of this module and of all its sub-modules. Traced functions follow the change. A Graph keeps the
  /// mode that it was built in.
  void set_training(bool training) const;
  /// Like `set_training`, but only while the guard lives. Each sub-module then gets its own mode back.
  ScopeGuard with_training(bool training) const;

  /// A table of its sub-modules and variables, with their shapes and sizes.
  std::string summary() const;

  /// Returns a deep copy, with new variables and the same values and modes. Throws unless the module derives from
  /// Cloneable.
  std::unique_ptr<Module> clone() const;

 protected:
  /// Starts in training mode.
  Module();
  /// Takes over the other module's mode. Using the other module afterwards throws, until it is assigned to.
  Module(Module&& other) noexcept;
  /// Traced functions that called either module are traced again on their next call.
  Module& operator=(Module&& other) noexcept;

  /// Override it to add each of the module's variables and sub-modules to `parts`.
  virtual void list_parts(Parts& /*parts*/) const {}
  /// Override it with what `operator()` computes. The default throws. A module with other arguments or results defines
  /// functions of its own instead.
  virtual Tensor forward(const Tensor& x) const;

 private:
  friend class ModuleRecord;
  friend class ModuleTree;
  friend class Sequential;
  friend struct tapeflow::detail::AnchorAccess;
  struct Status;

  virtual std::unique_ptr<Module> rebuild_module() const;
  virtual size_t known_size() const { return sizeof(Module); }
  const std::shared_ptr<Status>& status() const;

  std::shared_ptr<Status> status_;  // Shared with the traces and checkpoints that depend on the module.
  std::shared_ptr<ModuleRecord> record_;
  tapeflow::detail::Anchor anchor_;
  Tensor identity_;  // Traced functions watch this handle, to notice when the module's contents are replaced.
};

/// The base class of a module that can be cloned, as in `struct Block : Cloneable<Block>`. All built-in layers derive
/// from it, and so have the functions of Module.
template <class Derived>
class Cloneable : public Module {
 public:
  /// Returns a deep copy, with new variables and the same values and modes.
  Derived clone() const { return std::move(static_cast<Derived&>(*Module::clone())); }

 protected:
  /// Override it to return a new module with the same settings, as in `return Block(width);`. `clone` then copies the
  /// values into its variables.
  virtual Derived rebuild() const = 0;

 private:
  // make_unique would instantiate a unique_ptr for each layer type, which doubles the time to compile any script.
  std::unique_ptr<Module> rebuild_module() const final { return std::unique_ptr<Module>(new Derived(rebuild())); }
  size_t known_size() const final { return sizeof(Derived); }
};

/// Applies modules one after another, as in `Sequential model{Dense(2, 16), Tanh(), Dense(16, 1)}`. They are named by
/// their positions, from "0".
class Sequential : public Cloneable<Sequential> {
 public:
  /// Takes ownership of the layers. Pass a named layer with `std::move`.
  template <class... Layers>
    requires(sizeof...(Layers) == 0 || (std::derived_from<std::remove_cvref_t<Layers>, Module> || ...)) &&
            (sizeof...(Layers) != 1 || (!std::same_as<Layers, Sequential&> && ...))
  explicit(sizeof...(Layers) == 1) Sequential(Layers&&... layers) {
    constexpr bool kAreLayers = (kCanOwn<Layers> && ...);
    static_assert(kAreLayers,
                  "Sequential owns its layers: each must be a module that is a temporary or is passed with std::move. "
                  "Wrap a function in tf::nn::Lambda.");
    if constexpr (kAreLayers) (add(std::forward<Layers>(layers)), ...);
  }

  /// Appends a layer, which keeps its training mode. Returns a reference to the layer in its new place.
  template <class Layer>
    requires(!std::is_convertible_v<Layer, std::unique_ptr<Module>>)
  Layer& add(Layer&& layer) {
    static_assert(kCanOwn<Layer>,
                  "Sequential owns its layers: each must be a module that is a temporary or is passed with std::move. "
                  "Wrap a function in tf::nn::Lambda.");
    if constexpr (kCanOwn<Layer>) {
      std::unique_ptr<Module> owned(new Layer(std::forward<Layer>(layer)));
      return static_cast<Layer&>(add(std::move(owned)));
    } else {
      return layer;
    }
  }
  /// Appends a layer whose type is not known, such as the result of `Module::clone()`.
  Module& add(std::unique_ptr<Module> layer);

  /// The number of layers.
  size_t size() const { return layers_.size(); }
  /// The layer at a position, counted from the end if negative.
  const Module& operator[](int64_t position) const;

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  Sequential rebuild() const override;

 private:
  template <class Layer>
  static constexpr bool kCanOwn = std::derived_from<Layer, Module> && !std::is_const_v<Layer>;

  std::vector<std::unique_ptr<Module>> layers_;
};

}  // namespace tapeflow::nn
#pragma GCC visibility pop
