#include "lib/cli/run.hpp"

namespace tapeflow::cli {

void run(const RunOptions& options) {
  const CacheEntry program = compile(options.script);
  replace_process(program.product(), Words{options.script.path} + options.arguments);
}

}  // namespace tapeflow::cli
