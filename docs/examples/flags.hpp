// The command line of the examples.
#pragma once

#include <getopt.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <variant>
#include <vector>

/// `--name` sets a bool; `--name VALUE` sets a string, or an int that must be positive.
struct Flag {
  const char* name;
  std::variant<bool*, int*, std::string*> target;

  bool is_switch() const { return std::holds_alternative<bool*>(target); }

  std::string usage() const {
    if (is_switch()) return std::string(" [--") + name + "]";
    return std::string(" [--") + name + (std::holds_alternative<int*>(target) ? " N]" : " TEXT]");
  }

  bool set(const std::string& value) const {
    if (auto* on = std::get_if<bool*>(&target)) **on = true;
    if (auto* text = std::get_if<std::string*>(&target)) **text = value;
    if (auto* number = std::get_if<int*>(&target)) {
      const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), **number);
      if (error != std::errc() || *end != '\0' || **number < 1) {
        std::fprintf(stderr, "--%s takes a positive whole number, not '%s'\n", name, value.c_str());
        return false;
      }
    }
    return true;
  }
};

/// Sets the flags that are given. For `--help` or a mistake, it shows them all and ends the program.
inline void parse_flags(int argc, char** argv, const std::vector<Flag>& flags) {
  std::vector<option> options;
  std::string usage = "flags:";
  for (const Flag& flag : flags) {
    options.push_back({flag.name, flag.is_switch() ? no_argument : required_argument, nullptr, 0});
    usage += flag.usage();
  }
  options.push_back({"help", no_argument, nullptr, 'h'});
  options.push_back({});

  int found = 0;
  int index = 0;
  while ((found = getopt_long(argc, argv, "h", options.data(), &index)) == 0) {
    if (!flags[index].set(optarg != nullptr ? optarg : "")) break;
  }
  if (found == -1 && optind == argc) return;
  if (found == -1) std::fprintf(stderr, "unexpected argument '%s'\n", argv[optind]);
  std::fprintf(found == 'h' ? stdout : stderr, "%s\n", usage.c_str());
  std::exit(found == 'h' ? 0 : 2);
}
