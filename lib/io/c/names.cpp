#include "lib/io/c/names.hpp"

#include <fmt/format.h>

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <algorithm>
#include <functional>

#include "lib/core/errors/fail.hpp"
#include "tapeflow/dtype.hpp"

namespace tapeflow::io {
namespace {

// C99 promises to tell names apart by this many characters.
constexpr size_t kLongestName = 63;

// Each word has a space on both sides. The header must compile as C++ too.
constexpr std::string_view kKeywordsAndMacros =
    " I alignas alignof alloca and and_eq asm assert auto bitand bitor bool break case catch char class co_await"
    " co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype"
    " default delete do double dynamic_cast else enum errno explicit export extern false float for friend goto i386 if"
    " imaginary inline int linux long main math_errhandling mutable namespace new noexcept noreturn not not_eq nullptr"
    " operator or or_eq private protected public register reinterpret_cast requires restrict return short signed"
    " sizeof static static_assert static_cast std stderr stdin stdout struct switch template this thread_local throw"
    " true try typedef typeid typename typeof union unix unsigned using virtual void volatile while xor xor_eq ";

// What <math.h> declares, in ISO C or in POSIX. Each also comes with the suffixes f and l.
constexpr std::string_view kMathFunctions =
    " acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh drem erf erfc exp exp10 exp2 expm1 fabs fdim"
    " finite floor fma fmax fmin fmod fpclassify frexp gamma hypot ilogb isfinite isgreater isgreaterequal isinf isless"
    " islessequal islessgreater isnan isnormal isunordered j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2"
    " logb lrint lround modf nan nearbyint nextafter nexttoward pow remainder remquo rint round scalb scalbln scalbn"
    " signbit signgam significand sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn ";

// The headers that the exported files include, or that those do. A header of the same name beside them could hide one.
constexpr std::string_view kHeaders = " features limits math stdbool stddef stdint ";

bool is_lowercase(char character) { return character >= 'a' && character <= 'z'; }
bool is_uppercase(char character) { return character >= 'A' && character <= 'Z'; }
bool is_letter(char character) { return is_lowercase(character) || is_uppercase(character); }
bool is_digit(char character) { return character >= '0' && character <= '9'; }
bool is_alphanumeric(char character) { return is_letter(character) || is_digit(character); }

char to_lowercase(char character) {
  return is_uppercase(character) ? static_cast<char>(character - 'A' + 'a') : character;
}

bool is_listed(std::string_view list, std::string_view name) {
  return list.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

/// Whether the name is like the printer's `v12` and `maximum_float32`, or like a type of the standard headers.
bool looks_generated(std::string_view name) {
  const bool is_numbered = name.size() > 1 && std::ranges::all_of(name.substr(1), is_digit);
  if (is_numbered && std::string_view("ivw").find(name[0]) != std::string_view::npos) return true;
  const auto ends_with_dtype = [&](const detail::DTypeTraits& row) {
    return name.ends_with(fmt::format("_{}", row.name));
  };
  return name.ends_with("_t") || std::ranges::any_of(detail::kDTypeTable, ends_with_dtype);
}

bool is_reserved(std::string_view name) {
  const bool has_suffix = name.ends_with('f') || name.ends_with('l');
  return is_listed(kKeywordsAndMacros, name) || is_listed(kMathFunctions, name) ||
         (has_suffix && is_listed(kMathFunctions, name.substr(0, name.size() - 1))) || looks_generated(name);
}

/// Whether it is like NAN, M_PI or INT32_MAX. A short name such as PID is not.
bool may_be_macro(std::string_view name) {
  if (std::ranges::any_of(name, is_lowercase)) return false;
  return name.find('_') != std::string_view::npos || is_listed(" EOF INFINITY MAXFLOAT NAN NULL ", name);
}

/// A function of such a name would take the place of the C library's, in the whole program.
bool is_in_c_library(const std::string& name) {
  void* const library = dlopen(LIBM_SO, RTLD_LAZY);  // A search of libm goes on to libc.
  const bool is_there = dlsym(library, name.c_str()) != nullptr;
  dlclose(library);
  return is_there;
}

/// The letters and digits from the first letter on, with one underscore for whatever stands between them.
std::string identifier_like(std::string_view text) {
  std::string name;
  for (const char character : text) {
    if (name.size() == kLongestName) break;
    if (is_letter(character) || (is_digit(character) && !name.empty())) {
      name += character;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name;
}

}  // namespace

std::string function_name_for(std::string_view stem) {
  const auto is_allowed = [](char character) {
    return is_alphanumeric(character) || std::string_view("_-. ").find(character) != std::string_view::npos;
  };
  if (stem.empty() || !is_letter(stem[0]) || !std::ranges::all_of(stem, is_allowed) || stem.size() > kLongestName) {
    fail(
        "the C function is named after the file, so the file's name must start with a letter, and have at most {} "
        "letters, digits, underscores, hyphens, dots and spaces",
        kLongestName);
  }
  std::string name(stem);
  std::ranges::replace_if(name, std::not_fn(is_alphanumeric), '_');
  const bool replaces_c_function = is_in_c_library(name) || is_in_c_library(name + "_init");
  if (is_reserved(name) || is_listed(kHeaders, name) || may_be_macro(name) || replaces_c_function) {
    fail("the C function is named after the file, but the name {} is reserved; choose another", name);
  }
  return name;
}

std::string CNames::claim_global(std::string_view wanted, std::string_view fallback) {
  std::string name = claim(wanted, fallback);
  while (is_in_c_library(name)) name = claim(wanted, fallback);  // Each claim has a new suffix.
  return name;
}

std::string CNames::claim(std::string_view wanted, std::string_view fallback) {
  std::string base = identifier_like(wanted);
  if (base.empty()) base = fallback;
  // A name that starts with a capital could be a macro, unless it is a single letter.
  if (base.size() > 1 && is_uppercase(base[0])) std::ranges::transform(base, base.begin(), to_lowercase);
  std::string name = is_reserved(base) ? base + "_1" : base;
  size_t& last_number = last_numbers_.try_emplace(base, 1).first->second;
  while (!taken_.insert(name).second) name = fmt::format("{}_{}", base, ++last_number);
  return name;
}

}  // namespace tapeflow::io
