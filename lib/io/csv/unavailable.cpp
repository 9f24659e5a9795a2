// Stands in for load_csv in builds without libcsv, which conda-forge does not have.
#include "lib/core/errors/fail.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::io {

Table load_csv(const std::string& path, const CsvOptions& /*options*/) {
  fail("{}: this build of tapeflow cannot read CSV; install libcsv (on Debian, libcsv-dev) and build it again", path);
}

}  // namespace tapeflow::io
