// A log of the variables and modules that the program constructs. It lets a module detect a forgotten member:
//
//   struct Net : tf::nn::Module { tf::nn::Dense a{2, 2}, b{2, 2}; ... };
//   void Net::list_parts(tf::nn::Parts& parts) const { parts.add("a", a); }  // An error: `b` would never be trained.
//
// C++ cannot list the members of a class. So each construction is logged with its address and call stack, and lib/nn/
// later works out from the log which objects lie inside a module or were made by its constructor. The log says which
// objects were made; a Follower (follower.hpp) in each entry says where that object is now.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "lib/core/errors/call_stack.hpp"
#include "lib/core/tracking/follower.hpp"

namespace tapeflow {

// A class takes its visibility from its first declaration, and these two are exported.
#pragma GCC visibility push(default)
class Variable;
namespace nn {
class Module;
}
#pragma GCC visibility pop

/// One entry: a variable was constructed, or a module was constructed or moved. The C++ object and its contents are
/// tracked separately, because the object may later be assigned other contents, and the contents may go to another one.
struct Construction {
  const void* address;  // Of the object at the time. It may dangle.

  // Set for a module.
  detail::Follower<nn::Module> module_object = {};
  std::weak_ptr<void> module = {};  // Its ModuleRecord, which moves with the contents.

  // Set for a variable.
  detail::Follower<Variable> variable_object = {};
  detail::HandleToken holders = {};
  uint64_t variable_id = 0;  // 0 for a module.
  std::string variable_name = {};

  // Set by `log_construction`.
  uint64_t serial = 0;  // Increases with each entry.
  std::thread::id thread = {};
  CallStack calls = {};  // Empty unless a ConstructionWatch was on.
};

/// An entry stays in the log while a pointer to it exists. The log itself holds only the most recent entries.
using ConstructionPointer = std::shared_ptr<const Construction>;

/// Signals that a module's constructor may be running. Call stacks are slow to capture, so the log keeps them only
/// while some watch is on. A module holds a watch from its construction until its members are known.
class ConstructionWatch {
 public:
  ConstructionWatch();
  ConstructionWatch(const ConstructionWatch&) = delete;
  ~ConstructionWatch() { stop(); }

  void stop();
  static bool is_any_on();

 private:
  std::atomic<bool> watching_{true};
};

/// While it exists, the variables that this thread constructs are not logged.
class UnloggedVariables {
 public:
  UnloggedVariables();
  UnloggedVariables(const UnloggedVariables&) = delete;
  ~UnloggedVariables();

  static bool are_in_scope();
};

/// Adds an entry, after filling in its serial number, thread and call stack.
ConstructionPointer log_construction(Construction construction);
void remove_from_log(const Construction& entry);

/// Sets the one listener. It is called with each new variable's entry, on the thread that constructed the variable.
void listen_for_variables(void (*listener)(const ConstructionPointer& made));

/// The first entry with a higher serial number, or null.
ConstructionPointer construction_after(uint64_t serial);

/// The entries of all variables.
std::vector<ConstructionPointer> variable_constructions();

/// The highest serial number so far.
uint64_t last_construction_serial();

}  // namespace tapeflow
