#include "lib/core/debug_info.hpp"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <optional>

#include "kernels/fork_safe_mutex.hpp"

namespace tapeflow {
namespace {

using Dies = std::vector<Dwarf_Die>;

Dies children_of(Dwarf_Die parent) {
  Dies children;
  Dwarf_Die child;
  for (int status = dwarf_child(&parent, &child); status == 0; status = dwarf_siblingof(&child, &child)) {
    children.push_back(child);
  }
  return children;
}

std::optional<Dwarf_Die> find_holder(const Dies& dies, Dwarf_Addr address) {
  for (Dwarf_Die die : dies) {
    if (dwarf_haspc(&die, address) > 0) return die;
  }
  return std::nullopt;
}

// dwarf_getscopes misses lambdas, whose entries lie inside that of a function which does not hold their code.
void collect_functions(Dwarf_Die parent, Dies& functions) {
  for (Dwarf_Die child : children_of(parent)) {
    const bool has_code = dwarf_hasattr(&child, DW_AT_low_pc) != 0 || dwarf_hasattr(&child, DW_AT_ranges) != 0;
    if (has_code && dwarf_tag(&child) == DW_TAG_subprogram) functions.push_back(child);
    collect_functions(child, functions);
  }
}

Dwarf_Word number_of(Dwarf_Die die, unsigned attribute_name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&die, attribute_name, &attribute), &number);
  return number;
}

/// One compilation unit.
class Unit {
 public:
  /// The two differ under -gsplit-dwarf.
  Unit(Dwarf_Die lines, Dwarf_Die entries) : lines_(lines), entries_(entries) {}

  bool holds(Dwarf_Addr address) { return dwarf_haspc(&lines_, address) > 0; }

  std::vector<SourceFrame> frames_at(Dwarf_Addr address) {
    Dwarf_Line* row = dwarf_getsrc_die(&lines_, address);
    if (row == nullptr) return {};
    SourceFrame frame{.file = absolute(dwarf_linesrc(row, nullptr, nullptr))};
    dwarf_lineno(row, &frame.line);

    std::vector<SourceFrame> frames;
    for (Dwarf_Die function : functions_at(address)) {
      const char* name = dwarf_diename(&function);
      frame.function = name == nullptr ? "" : name;
      frame.instance = dwarf_dieoffset(&function);
      frames.push_back(frame);
      if (dwarf_tag(&function) == DW_TAG_inlined_subroutine) frame = call_site_of(function);
    }
    // Clang's -g1 has no entry for a function into which nothing was inlined.
    if (frames.empty()) frames.push_back(frame);
    return frames;
  }

 private:
  /// Innermost first.
  Dies functions_at(Dwarf_Addr address) {
    if (functions_.empty()) collect_functions(entries_, functions_);
    Dies nested;
    for (auto scope = find_holder(functions_, address); scope; scope = find_holder(children_of(*scope), address)) {
      if (dwarf_tag(&*scope) != DW_TAG_lexical_block) nested.insert(nested.begin(), *scope);
    }
    return nested;
  }

  SourceFrame call_site_of(Dwarf_Die inlined) {
    Dwarf_Files* files = nullptr;
    if (dwarf_getsrcfiles(&lines_, &files, nullptr) != 0) return {};
    return {.file = absolute(dwarf_filesrc(files, number_of(inlined, DW_AT_call_file), nullptr, nullptr)),
            .line = static_cast<int>(number_of(inlined, DW_AT_call_line))};
  }

  std::string absolute(const char* file) {
    if (file == nullptr) return "";
    Dwarf_Attribute attribute;
    const char* folder = dwarf_formstring(dwarf_attr(&lines_, DW_AT_comp_dir, &attribute));
    return (std::filesystem::path(folder == nullptr ? "" : folder) / file).lexically_normal();
  }

  Dwarf_Die lines_;
  Dwarf_Die entries_;
  Dies functions_;
};

// The units point into the file, so one that has debug information stays open.
std::vector<Unit> read_units(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return {};
  Dwarf* dwarf = dwarf_begin(descriptor, DWARF_C_READ);
  if (dwarf == nullptr) {
    close(descriptor);
    return {};
  }
  // dwarf_addrdie would need an index of addresses, which Clang does not write.
  std::vector<Unit> units;
  Dwarf_CU* unit = nullptr;
  uint8_t type = 0;
  Dwarf_Die die;
  Dwarf_Die split_die;
  while (dwarf_get_units(dwarf, unit, &unit, nullptr, &type, &die, &split_die) == 0) {
    const bool is_split = type == DW_UT_skeleton && split_die.addr != nullptr;
    units.emplace_back(die, is_split ? split_die : die);
  }
  return units;
}

class DebugInfo {
 public:
  const std::vector<SourceFrame>& frames_at(uintptr_t address) {
    if (!frames_.contains(address)) frames_.emplace(address, look_up(address));
    return frames_.at(address);
  }

 private:
  std::vector<SourceFrame> look_up(uintptr_t address) {
    Dl_info symbol;
    void* found = nullptr;
    if (dladdr1(reinterpret_cast<void*>(address), &symbol, &found, RTLD_DL_LINKMAP) == 0) return {};
    const auto& object = *static_cast<const link_map*>(found);
    // This link works even after a running script was evicted from the cache.
    const std::string path = *object.l_name == '\0' ? "/proc/self/exe" : object.l_name;
    if (!units_.contains(path)) units_.emplace(path, read_units(path));
    const Dwarf_Addr in_file = address - object.l_addr;
    for (Unit& unit : units_.at(path)) {
      if (unit.holds(in_file)) return unit.frames_at(in_file);
    }
    return {};
  }

  std::map<std::string, std::vector<Unit>> units_;
  std::map<uintptr_t, std::vector<SourceFrame>> frames_;
};

}  // namespace

const std::vector<SourceFrame>& source_frames(uintptr_t address) {
  static auto* const info = new DebugInfo;  // Never freed: the destructor of a static may print an error.
  const std::lock_guard lock(kernels::fork_safe_mutex<DebugInfo>());
  return info->frames_at(address);
}

}  // namespace tapeflow
