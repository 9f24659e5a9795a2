// The `tapeflow` command: the options and help of every subcommand.
//
// `run` does its work in this program. The subcommands that need the library are separate programs, called tools. CLI11
// is slow to compile, so only this file uses it: it checks a tool's options, and hands them over as plain pairs of name
// and value, which the tool only has to convert.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <climits>
#include <cstdio>
#include <exception>

#include "lib/cli/installation.hpp"
#include "lib/cli/run/run.hpp"
#include "lib/cli/toolchain.hpp"
#include "lib/core/version.hpp"

namespace tapeflow::cli {
namespace {

constexpr int kUsageError = 2;
constexpr int kMaxReplicas = 1024;
constexpr int kMaxThreads = 1024;

// This program does not load the library itself. If it did, every script would wait for OpenBLAS to start twice.
[[noreturn]] void start_tool(const std::string& name, const Words& arguments) {
  replace_process(installation().tools + "/tapeflow-" + name, Words{"tapeflow " + name} + arguments);
}

// The options that were given, as pairs of name and value.
Words named_options(const CLI::App& command) {
  Words pairs;
  for (const CLI::Option* option : command.get_options()) {
    if (!option->nonpositional()) continue;
    for (const std::string& value : option->results()) pairs += Words{option->get_name(), value};
  }
  return pairs;
}

void add_run(CLI::App& app, const Words& script_and_arguments) {
  auto* command = app.add_subcommand("run", "Compile a one-file C++ script against the library, and run it");
  command->footer(
      "  tapeflow run [OPTIONS] [COMPILER FLAGS] SCRIPT.cpp [ARGUMENTS]\n\n"
      "Flags such as -O3, -DNAME=1, -Iinclude or -lz go to the compiler, and all that follows the script to the "
      "script.");
  command->allow_extras();
  auto options = std::make_shared<RunOptions>();
  command->add_flag("--debug", options->script.debug,
                    "Compile unoptimised, with debug information and bounds checks, and set TAPEFLOW_CHECK_TRACES=1, "
                    "which catches a traced function whose captured numbers have changed");
  command->add_option("--replicas", options->replicas, "Train in N processes through mpirun, dividing the cores")
      ->check(CLI::Range(1, kMaxReplicas).description(""))
      ->type_name("N");
  command->callback([command, options, &script_and_arguments] {
    if (script_and_arguments.empty()) throw CLI::RequiredError("A script whose name ends in .cpp, .cc or .cxx");
    options->script.path = script_and_arguments.front();
    options->script.flags = command->remaining();
    options->arguments.assign(script_and_arguments.begin() + 1, script_and_arguments.end());
    run(*options);
  });
}

void add_replica(CLI::App& app) {
  auto* command = app.add_subcommand("replica")->group("");  // Hidden: only mpirun starts it.
  command->add_option_function<size_t>("words", become_replica)->required();
}

void add_info(CLI::App& app) {
  app.add_subcommand("info", "Print the version, SIMD target, OpenBLAS kernel and threads")->callback([] {
    start_tool("info", {});
  });
}

void add_inspect(CLI::App& app) {
  auto* command = app.add_subcommand("inspect", "List the names, dtypes, shapes and first values in a file");
  command->footer("Each option does what the option of that name does for the file's loader.");
  const auto add = [command](const char* name, const char* help) {
    return command->add_option(name)->description(help);
  };
  const auto add_list = [&](const char* name, const char* help) { return add(name, help)->take_all(); };
  add("FILE", "An npy, npz, safetensors, IDX, CSV, TSV, ONNX or GraphDef (.pb) file")->required();
  add_list("--columns", "CSV: read only these columns")->delimiter(',');
  add_list("--exclude", "CSV: read all but these columns")->delimiter(',');
  add_list("--categorical", "CSV: read these columns as text")->delimiter(',');
  add("--separator", "CSV: what separates cells")->check(CLI::IsMember({",", ";", "|", " ", "tab"}));
  add("--decimal", "CSV: the decimal mark")->check(CLI::IsMember({".", ","}));
  add("--header", "CSV: whether the first line has names")->check(CLI::IsMember({"true", "false"}));
  add("--first-line", "CSV: where the table starts")->check(CLI::Range(1, INT_MAX));
  add_list("--skip-lines", "CSV: lines to pass over")->delimiter(',')->check(CLI::Range(1, INT_MAX));
  add_list("--missing", "CSV: one more text that stands for no value");
  add("--date-format", "CSV: how dates are written, such as %d/%m/%Y");
  add("--encoding", "CSV: the encoding if it is not UTF-8, such as windows-1252");
  add("--keep-totals", "CSV: whether to read a row of totals")->check(CLI::IsMember({"true", "false"}));
  add("--force-encoding", "CSV: whether to use --encoding on valid UTF-8")->check(CLI::IsMember({"true", "false"}));
  add("--padded-comments", "CSV: whether a line like '# sold,,' is a comment")->check(CLI::IsMember({"true", "false"}));
  add("--max-expansion", "npz and IDX: how many times its size it may unpack to")->check(CLI::Range(1.0, 1e6));
  command->callback([command] {
    const Words& file = command->get_option("FILE")->results();
    start_tool("inspect", file + named_options(*command));
  });
}

void add_bench(CLI::App& app) {
  auto* command = app.add_subcommand("bench", "Time the kernels beside OpenBLAS, xtensor and this machine's peak");
  command->footer("Shape options may be repeated. With any of them, only the shapes given are run.");
  const auto add = [command](const char* name, const char* type, const char* help) {
    return command->add_option(name)->type_name(type)->description(help);
  };
  add("FILTER", "REGEX", "Run only the cases whose names match");
  add("--product", "MxKxN", "Multiply [M, K] by [K, N]")->take_all();
  CLI::Option* convolution =
      add("--convolution", "NxHxWxCxFxK", "Convolve [N, H, W, C] with F filters of K by K")->take_all();
  CLI::Option* shape = add("--shape", "ROWSxCOLUMNS", "The operand of elementwise ops and reductions")->take_all();
  add("--dtype", "NAME", "float32 by default")->check(CLI::IsMember({"float32", "float64"}));
  add("--threads", "N", "For tapeflow, OpenBLAS and the peaks; 1 by default")->check(CLI::Range(1, kMaxThreads));
  add("--seconds", "S", "The least time to spend on a case; 0.25 by default")->check(CLI::Range(0.001, 600.0));
  CLI::Option* json = add("--json", "FILE", "Also write the results in Google Benchmark's JSON format");
  command->add_flag("--list")
      ->description("Print the names of the cases, and run nothing")
      ->disable_flag_override()
      ->excludes(json);
  command->add_flag("--sweep")
      ->description("Compare a few hundred products with OpenBLAS")
      ->disable_flag_override()
      ->excludes(json, convolution, shape);
  command->callback([command] {
    Words arguments = named_options(*command);
    for (const std::string& filter : command->get_option("FILTER")->results()) {
      arguments += Words{"FILTER", filter};
    }
    start_tool("bench", arguments);
  });
}

bool is_script_path(const std::string& word) {
  return !word.starts_with('-') && (word.ends_with(".cpp") || word.ends_with(".cc") || word.ends_with(".cxx"));
}

int dispatch(const Words& words) {
  // The parser never sees a script's own arguments, so that a --help among them reaches the script.
  const bool runs = !words.empty() && words.front() == "run";
  const auto script = runs ? std::find_if(words.begin(), words.end(), is_script_path) : words.end();
  const Words script_and_arguments(script, words.end());

  CLI::App app("Automatic differentiation for C++", "tapeflow");
  app.set_version_flag("--version", "tapeflow " TAPEFLOW_VERSION);
  app.require_subcommand(0, 1);
  add_run(app, script_and_arguments);
  add_inspect(app);
  add_bench(app);
  add_replica(app);
  add_info(app);

  try {
    // CLI11 takes the words in reverse order. It calls the subcommand's callback, which does the work.
    app.parse(Words(std::make_reverse_iterator(script), words.rend()));
  } catch (const CLI::ParseError& error) {
    const int status = app.exit(error);  // Prints the error, or the help or version that was asked for.
    return status == 0 ? 0 : kUsageError;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return kUsageError;
}

}  // namespace
}  // namespace tapeflow::cli

int main(int argc, char** argv) {
  try {
    return tapeflow::cli::dispatch({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tapeflow: %s\n", error.what());
    return 1;
  }
}
