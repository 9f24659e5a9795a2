#include "tapeflow/io/export_c.hpp"

#include <filesystem>

#include "lib/io/c/c_files.hpp"
#include "lib/io/c/names.hpp"
#include "lib/io/support/atomic_file.hpp"
#include "lib/ops/state/host_state.hpp"

namespace tapeflow {

void detail::export_c(const std::string& path, const std::function<Tensors(const Tensors&)>& function,
                      const std::vector<io::InputSpec>& inputs) {
  refuse_while_tracing("export_c");
  io::with_context(fmt::format("export_c: {}", path), [&] {
    const std::filesystem::path file = io::checked_path(path);
    if (file.extension() != ".c") fail("the name must end in .c, since a header of the same name goes beside it");
    const std::filesystem::path header_path = std::filesystem::path(file).replace_extension(".h");
    std::error_code one_is_new;
    if (std::filesystem::equivalent(file, header_path, one_is_new)) fail("it and its header are links to one file");
    const std::string stem = file.stem();
    const std::string name = io::function_name_for(stem);
    const io::CFiles text = io::c_files(io::exported_code(function, inputs), stem, name);

    // Neither file is replaced until both have been written.
    io::AtomicFile source(path);
    io::AtomicFile header(header_path);
    source.write(text.source);
    header.write(text.header);
    header.commit();
    source.commit();
  });
}

}  // namespace tapeflow
