#include "lib/io/support/file_access.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <vector>

#include "lib/io/support/files.hpp"

namespace tapeflow::io {
namespace {

// Linux keeps ACLs in extended attributes.
constexpr const char* kAclAttributes[] = {"system.posix_acl_access", "system.nfs4_acl"};

// Returns nothing if the attribute is absent or cannot be read. errno then gives the reason.
std::optional<std::string> read_attribute(const std::string& path, const char* name) {
  std::string value(XATTR_SIZE_MAX, '\0');
  const ssize_t size = ::getxattr(path.c_str(), name, value.data(), value.size());
  if (size < 0) return std::nullopt;
  value.resize(size);
  return value;
}

void copy_owner(const struct stat& original, int file) {
  struct stat present;
  if (::fstat(file, &present) != 0) fail_to("keep its owner");
  if (present.st_uid == original.st_uid && present.st_gid == original.st_gid) return;
  if (::fchown(file, original.st_uid, original.st_gid) == 0) return;
  if (errno != EPERM) fail_to("keep its owner");
  fail(
      "it belongs to user {} and group {}, and you may not give them the file that would replace it; save under "
      "another name, or remove it first",
      original.st_uid, original.st_gid);
}

std::vector<std::string> attribute_names(const std::string& path) {
  std::string list(XATTR_LIST_MAX, '\0');  // Each name in it ends with a null byte.
  const ssize_t size = ::listxattr(path.c_str(), list.data(), list.size());
  std::vector<std::string> names;
  ssize_t start = 0;
  while (start < size) {
    names.emplace_back(&list[start]);
    start += std::ssize(names.back()) + 1;
  }
  return names;
}

// Copies the user's own attributes and the SELinux label. Others, such as capabilities and signatures, are valid only
// for the old content.
void copy_labels(const std::string& original, int file) {
  for (const std::string& name : attribute_names(original)) {
    if (!name.starts_with("user.") && name != "security.selinux") continue;
    const std::optional<std::string> value = read_attribute(original, name.c_str());
    if (value) ::fsetxattr(file, name.c_str(), value->data(), value->size(), 0);
  }
}

void copy_acl(const std::string& original, int file, const char* attribute) {
  if (const auto acl = read_attribute(original, attribute)) {
    if (::fsetxattr(file, attribute, acl->data(), acl->size(), 0) != 0) fail_to("keep its ACL");
    return;
  }
  if (errno != ENODATA && errno != ENOTSUP) fail_to("read its ACL");
  // The new file may have inherited its folder's default ACL.
  const bool inherited = ::fgetxattr(file, attribute, nullptr, 0) > 0;
  if (inherited && ::fremovexattr(file, attribute) != 0) fail_to("keep it without an ACL");
}

void copy_mode(const struct stat& original, int file) {
  struct stat present;
  if (::fstat(file, &present) != 0) fail_to("keep its permissions");
  // A file system that gives all files one mode refuses even a chmod that changes nothing.
  if (present.st_mode == original.st_mode) return;
  if (::fchmod(file, original.st_mode & ALLPERMS) != 0) fail_to("keep its permissions");
}

}  // namespace

void copy_access(const std::string& original, int file) {
  struct stat status;
  if (::stat(original.c_str(), &status) != 0) {
    if (errno == ENOENT) return;  // Another process has just removed the original.
    fail_to("replace it");
  }
  copy_owner(status, file);
  copy_labels(original, file);
  for (const char* attribute : kAclAttributes) copy_acl(original, file, attribute);
  copy_mode(status, file);
}

}  // namespace tapeflow::io
