#include "lib/core/errors/debug_info.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>

#include "kernels/runtime/fork_safe_mutex.hpp"

namespace tapeflow {
namespace {

// DWARF describes a program as a tree of "debugging information entries" (DIEs), such as functions and their blocks.
using Dies = std::vector<Dwarf_Die>;

Dies children_of(Dwarf_Die parent) {
  Dies children;
  Dwarf_Die child;
  int status = dwarf_child(&parent, &child);
  while (status == 0) {
    children.push_back(child);
    status = dwarf_siblingof(&child, &child);
  }
  return children;
}

/// The entry whose code contains the address.
std::optional<Dwarf_Die> find_containing(const Dies& dies, Dwarf_Addr address) {
  for (Dwarf_Die die : dies) {
    if (dwarf_haspc(&die, address) > 0) return die;
  }
  return std::nullopt;
}

// libdw's dwarf_getscopes misses lambdas: a lambda's entry is a child of the enclosing function's, but its code lies
// outside that function's addresses. So this lists every function that has code, at any depth.
void collect_functions(Dwarf_Die parent, Dies& functions) {
  for (Dwarf_Die child : children_of(parent)) {
    const bool has_code = dwarf_hasattr(&child, DW_AT_low_pc) != 0 || dwarf_hasattr(&child, DW_AT_ranges) != 0;
    if (has_code && dwarf_tag(&child) == DW_TAG_subprogram) functions.push_back(child);
    collect_functions(child, functions);
  }
}

Dwarf_Word integer_attribute(Dwarf_Die die, unsigned attribute_name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&die, attribute_name, &attribute), &number);
  return number;
}

/// One compilation unit.
class Unit {
 public:
  /// `lines` has the line table and `entries` the functions. They are the same entry, except under -gsplit-dwarf.
  Unit(Dwarf_Die lines, Dwarf_Die entries) : lines_(lines), entries_(entries) {}

  bool contains(Dwarf_Addr address) { return dwarf_haspc(&lines_, address) > 0; }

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
  /// The function at an address and those that it was inlined into, innermost first.
  Dies functions_at(Dwarf_Addr address) {
    if (functions_.empty()) collect_functions(entries_, functions_);
    Dies nested;
    std::optional<Dwarf_Die> scope = find_containing(functions_, address);
    while (scope) {
      if (dwarf_tag(&*scope) != DW_TAG_lexical_block) nested.insert(nested.begin(), *scope);
      scope = find_containing(children_of(*scope), address);
    }
    return nested;
  }

  SourceFrame call_site_of(Dwarf_Die inlined) {
    Dwarf_Files* files = nullptr;
    if (dwarf_getsrcfiles(&lines_, &files, nullptr) != 0) return {};
    const char* file = dwarf_filesrc(files, integer_attribute(inlined, DW_AT_call_file), nullptr, nullptr);
    return {.file = absolute(file), .line = static_cast<int>(integer_attribute(inlined, DW_AT_call_line))};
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

// Tells libdw that there is no separate file of debug information. Its standard search may use the network.
int no_separate_file(Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*, GElf_Word, char**) {
  return -1;
}

/// The executable or a shared library. It stays open until the process ends.
class ObjectFile {
 public:
  explicit ObjectFile(const std::string& path) {
    static constexpr Dwfl_Callbacks kCallbacks{nullptr, no_separate_file, nullptr, nullptr};
    session_ = dwfl_begin(&kCallbacks);
    module_ = dwfl_report_elf(session_, path.c_str(), path.c_str(), -1, /*base=*/0, /*add_p_vaddr=*/true);
    dwfl_report_end(session_, nullptr, nullptr);
    Dwarf_Addr bias = 0;
    Dwarf* dwarf = dwfl_module_getdwarf(module_, &bias);

    // The units are searched one by one, because dwarf_addrdie needs an index of addresses that Clang does not write.
    Dwarf_CU* unit = nullptr;
    uint8_t type = 0;
    Dwarf_Die die;
    Dwarf_Die split_die;
    while (dwarf != nullptr && dwarf_get_units(dwarf, unit, &unit, nullptr, &type, &die, &split_die) == 0) {
      const bool is_split = type == DW_UT_skeleton && split_die.addr != nullptr;
      units_.emplace_back(die, is_split ? split_die : die);
    }
  }

  std::vector<SourceFrame> frames_at(Dwarf_Addr address) {
    for (Unit& unit : units_) {
      if (unit.contains(address)) return unit.frames_at(address);
    }
    return {};
  }

  std::string symbol_at(Dwarf_Addr address) const {
    const char* name = dwfl_module_addrname(module_, address);
    return name == nullptr ? "" : demangled(name);
  }

 private:
  Dwfl* session_;
  Dwfl_Module* module_;
  std::vector<Unit> units_;
};

/// The open files, and a cache of the answers so far. Callers hold fork_safe_mutex<DebugInfo>.
class DebugInfo {
 public:
  static DebugInfo& instance() {
    static auto* const info = new DebugInfo;  // Never freed: the destructor of a static may print an error.
    return *info;
  }

  const std::vector<SourceFrame>& frames_at(uintptr_t address) {
    const auto [entry, is_new] = frames_.try_emplace(address);
    if (!is_new) return entry->second;
    if (const auto found = locate(address)) entry->second = found->file.frames_at(found->address);
    return entry->second;
  }

  const std::string& symbol_at(uintptr_t address) {
    const auto [entry, is_new] = symbols_.try_emplace(address);
    if (!is_new) return entry->second;
    if (const auto found = locate(address)) entry->second = found->file.symbol_at(found->address);
    return entry->second;
  }

 private:
  struct FileAddress {
    ObjectFile& file;
    Dwarf_Addr address;  // Relative to where the file was loaded.
  };

  std::optional<FileAddress> locate(uintptr_t address) {
    Dl_info symbol;
    void* found = nullptr;
    if (dladdr1(reinterpret_cast<void*>(address), &symbol, &found, RTLD_DL_LINKMAP) == 0) return std::nullopt;
    const auto& object = *static_cast<const link_map*>(found);

    // The executable has an empty name. /proc/self/exe opens it even after it was deleted, as happens when a running
    // script is evicted from the cache.
    const std::string path = *object.l_name == '\0' ? "/proc/self/exe" : object.l_name;
    ObjectFile& file = files_.try_emplace(path, path).first->second;
    return FileAddress{.file = file, .address = address - object.l_addr};
  }

  std::map<std::string, ObjectFile> files_;
  std::map<uintptr_t, std::vector<SourceFrame>> frames_;
  std::map<uintptr_t, std::string> symbols_;
};

}  // namespace

const std::vector<SourceFrame>& source_frames(uintptr_t address) {
  const std::lock_guard lock(kernels::fork_safe_mutex<DebugInfo>());
  return DebugInfo::instance().frames_at(address);
}

const std::string& symbol_at(uintptr_t address) {
  const std::lock_guard lock(kernels::fork_safe_mutex<DebugInfo>());
  return DebugInfo::instance().symbol_at(address);
}

std::string demangled(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> readable(abi::__cxa_demangle(name, nullptr, nullptr, nullptr),
                                                        std::free);
  return readable != nullptr ? readable.get() : name;
}

}  // namespace tapeflow
