// A log of the variables and modules that are made, from which a module learns which of them are its members.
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

/// The making of a variable or a module, or the moving of a module. The object may be given other contents later, and
/// its contents may go to another object, so both are kept in sight.
struct Construction {
  const void* address;

  detail::Follower<nn::Module> module_object = {};
  std::weak_ptr<void> module = {};  // The record of its contents.

  detail::Follower<Variable> variable_object = {};
  detail::Holders holders = {};
  uint64_t variable_id = 0;  // 0 for a module.
  std::string variable_name = {};

  uint64_t serial = 0;
  std::thread::id thread = {};
  CallStack calls = {};  // Empty if no module could have been under construction.
};

/// An entry stays in the log as long as somebody holds it, or it is among the latest.
using ConstructionPointer = std::shared_ptr<const Construction>;

/// Says that a module's constructor may be running, until it stops. A module has one until its members are known.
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

/// Keeps out of the log the variables that this thread makes meanwhile.
class UnloggedVariables {
 public:
  UnloggedVariables();
  UnloggedVariables(const UnloggedVariables&) = delete;
  ~UnloggedVariables();

  static bool are_in_scope();
};

/// Fills in the serial number, the thread and the calls.
ConstructionPointer log_construction(Construction construction);
void remove_from_log(const Construction& entry);

/// Has a function called with each variable's entry from now on, by the thread that made the variable.
void listen_for_variables(void (*listener)(const ConstructionPointer& made));

/// The first entry with a higher serial number, or null.
ConstructionPointer construction_after(uint64_t serial);

/// The entries of all variables.
std::vector<ConstructionPointer> variable_constructions();

/// The highest serial number so far.
uint64_t last_construction_serial();

}  // namespace tapeflow
