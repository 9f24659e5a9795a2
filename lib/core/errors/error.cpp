// The class Error, which records its origin when it is made and formats that origin only when `what` is called.
#include "tapeflow/error.hpp"

#include <mutex>
#include <thread>

#include "lib/core/errors/origin.hpp"

namespace tapeflow {

// Shared by the copies of an error.
struct Error::Location {
  Origin origin;
  std::thread::id thread = std::this_thread::get_id();
  std::once_flag described;
  std::string full_text;  // What `what` returns. Its first call fills this in.
};

namespace {

std::string with_origin(std::string message, const Origin& origin) {
  const std::string where = describe(origin);
  if (where.empty()) return message;
  const bool has_several_lines = message.find('\n') != std::string::npos;
  return message + (has_several_lines ? "\n(" : " (") + where + ")";
}

}  // namespace

Error::Error(const std::string& message) : std::runtime_error(message), location_(std::make_shared<Location>()) {
  location_->origin = origin_of_error();
}

Error::Error(const char* message) : Error(std::string(message)) {}

Error::Error(const std::string& message, const Error& cause)
    : std::runtime_error(message), location_(std::make_shared<Location>()) {
  // A cause from another thread comes from a kernel's worker, whose stack has none of the user's lines.
  const bool same_thread = cause.location_ != nullptr && cause.location_->thread == location_->thread;
  location_->origin = same_thread ? cause.location_->origin : origin_of_error();
}

const char* Error::what() const noexcept try {
  if (location_ == nullptr) return message();  // This error was moved from.
  std::call_once(location_->described, [this] { location_->full_text = with_origin(message(), location_->origin); });
  return location_->full_text.c_str();
} catch (const std::exception&) {
  return message();
}

}  // namespace tapeflow
