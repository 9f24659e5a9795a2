#include "lib/toolchain/cache_folder.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "lib/toolchain/file.hpp"
#include "lib/toolchain/process.hpp"

namespace tapeflow::toolchain {
namespace {

namespace fs = std::filesystem;

fs::path chosen_folder() {
  if (const auto chosen = environment("TAPEFLOW_CACHE_DIR"); !chosen.empty()) return fs::absolute(chosen);
  if (const auto caches = environment("XDG_CACHE_HOME"); !caches.empty()) return fs::absolute(caches) / "tapeflow";
  if (const auto home = environment("HOME"); !home.empty()) return fs::absolute(home) / ".cache/tapeflow";
  throw std::runtime_error(std::string("HOME is not set; ") + kChooseAnotherFolder);
}

// Unlike fs::create_directories, this makes private folders whatever the umask.
void create_folders(const fs::path& folder) {
  if (access(folder.c_str(), F_OK) == 0) return;
  if (folder.has_relative_path()) create_folders(folder.parent_path());
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) throw_errno("cannot create", folder);
}

struct stat status_of(const fs::path& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) throw_errno("cannot read", path);
  return status;
}

// Many systems give each user a group of the same name with no other member, and then set a umask of 002.
bool is_own_group(gid_t id) {
  constexpr size_t kRecordBytes = 16384;
  std::vector<char> user_text(kRecordBytes);
  passwd user{};
  passwd* found_user = nullptr;
  getpwuid_r(geteuid(), &user, user_text.data(), user_text.size(), &found_user);
  if (found_user == nullptr || user.pw_gid != id) return false;

  std::vector<char> group_text(kRecordBytes);
  group record{};
  group* found_group = nullptr;
  getgrgid_r(id, &record, group_text.data(), group_text.size(), &found_group);
  const std::string_view name = user.pw_name;
  if (found_group == nullptr || record.gr_name != name) return false;
  for (char** member = record.gr_mem; *member != nullptr; ++member) {
    if (*member != name) return false;
  }
  return true;
}

bool others_can_write(const fs::path& path, const struct stat& status) {
  if ((status.st_mode & S_IWOTH) != 0) return true;
  if ((status.st_mode & S_IWGRP) == 0) return false;
  // With an access control list, the group's bits also stand for every user that the list names.
  const bool has_list = lgetxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
  return has_list || !is_own_group(status.st_gid);
}

[[noreturn]] void refuse(const fs::path& path, const std::string& reason) {
  throw std::runtime_error("refusing to use the cache, because " + path.string() + " " + reason + kChooseAnotherFolder);
}

[[noreturn]] void refuse_owner(const fs::path& path) { refuse(path, "belongs to another user; "); }

[[noreturn]] void refuse_permissions(const fs::path& path) {
  refuse(path, "can be written by other users; run `chmod go-w` on it, or ");
}

// Checks from the root down, so that each folder is known to stay in place by the time it is checked.
void require_trusted_path(const fs::path& folder) {
  const uid_t administrator = status_of("/").st_uid;  // In a user namespace, root's files may have another id.
  fs::path path;
  for (const fs::path& name : folder) {
    path /= name;
    const struct stat status = status_of(path);
    if (!S_ISDIR(status.st_mode)) refuse(path, "is not a folder; ");
    if (status.st_uid != geteuid() && status.st_uid != 0 && status.st_uid != administrator) refuse_owner(path);
    // In a sticky folder, such as /tmp, others can add names but cannot replace this user's.
    const bool sticky = (status.st_mode & S_ISVTX) != 0;
    if (!sticky && others_can_write(path, status)) refuse_permissions(path);
  }
}

}  // namespace

std::string trusted_cache_folder() {
  fs::path folder = chosen_folder();
  create_folders(folder);
  folder = fs::canonical(folder);
  require_trusted_path(folder);
  if (!others_can_write(folder, status_of(folder))) return folder;

  // The folder is sticky. Entries come and go, and another user could take the name of one that has gone.
  folder /= "tapeflow-" + std::to_string(geteuid());
  create_folders(folder);
  require_trusted_path(folder);
  require_private(folder);
  return folder;
}

bool is_private(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && status.st_uid == geteuid() && !others_can_write(path, status);
}

void require_private(const std::string& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return;
  if (S_ISLNK(status.st_mode)) refuse(path, "is a symbolic link; remove it, or ");
  if (status.st_uid != geteuid()) refuse_owner(path);
  if (others_can_write(path, status)) refuse(path, "can be written by other users; remove it, or ");
}

}  // namespace tapeflow::toolchain
