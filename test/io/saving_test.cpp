// What a save does to the file that it replaces, and to the other files in its folder.
#include <grp.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <atomic>
#include <thread>

#include "tapeflow/constant.hpp"
#include "tapeflow/io/csv.hpp"
#include "tapeflow/io/io.hpp"
#include "test/support/child_process.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

using Writer = void (*)(const std::string& path);

void save_npy(const std::string& path) { tf::io::save_npy(path, tf::ones({2})); }
void save_npz(const std::string& path) { tf::io::save_npz(path, {{"x", tf::ones({2})}}); }
void save_safetensors(const std::string& path) { tf::io::save_safetensors(path, {{"x", tf::ones({2})}}); }
void save_csv(const std::string& path) { tf::io::save_csv(path, {.columns = {"x"}, .values = tf::ones({2, 1})}); }

constexpr Writer kWriters[] = {save_npy, save_npz, save_safetensors, save_csv};

constexpr const char* kAcl = "system.posix_acl_access";
constexpr uid_t kOwner = 4001;
constexpr uid_t kColleague = 4002;
constexpr gid_t kTeam = 4003;

/// The owner may read and write, one other user may read, and the group may do neither.
std::string acl_with_reader(uint32_t user) {
  constexpr auto kNobody = static_cast<uint32_t>(ACL_UNDEFINED_ID);
  const posix_acl_xattr_header header{POSIX_ACL_XATTR_VERSION};
  const posix_acl_xattr_entry entries[] = {{ACL_USER_OBJ, ACL_READ | ACL_WRITE, kNobody},
                                           {ACL_USER, ACL_READ, user},
                                           {ACL_GROUP_OBJ, 0, kNobody},
                                           {ACL_MASK, ACL_READ, kNobody},
                                           {ACL_OTHER, 0, kNobody}};
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header)) +
         std::string(reinterpret_cast<const char*>(entries), sizeof(entries));
}

bool set_attribute(const std::string& path, const char* name, const std::string& value) {
  return setxattr(path.c_str(), name, value.data(), value.size(), 0) == 0;
}

/// Empty if the file has no such attribute.
std::string attribute_of(const std::string& path, const char* name) {
  char value[256];
  const ssize_t size = getxattr(path.c_str(), name, value, sizeof(value));
  return size < 0 ? "" : std::string(value, size);
}

struct stat status_of(const std::string& path) {
  struct stat status {};
  stat(path.c_str(), &status);
  return status;
}

/// Starts a process that stops in the middle of a save.
pid_t start_stalled_save(const std::string& path) {
  const tf::Tensor large = tf::ones({100000});
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, [](int) { std::raise(SIGSTOP); });
    tf::io::save_npy(path, large);
    _exit(0);
  }
  waitpid(child, nullptr, WUNTRACED);
  return child;
}

}  // namespace

TEST_CASE("every writer keeps the owner, group and mode") {
  const ScratchFolder folder;
  const std::string path = folder.write("file", "previous");
  if (geteuid() == 0) REQUIRE(chown(path.c_str(), kOwner, kTeam) == 0);
  REQUIRE(chmod(path.c_str(), 02751) == 0);
  const struct stat before = status_of(path);
  for (const Writer save : kWriters) {
    save(path);
    CHECK(status_of(path).st_uid == before.st_uid);
    CHECK(status_of(path).st_gid == before.st_gid);
    CHECK((status_of(path).st_mode & ACCESSPERMS) == 0751);
  }
}

TEST_CASE("every writer keeps an ACL, or the lack of one") {
  const ScratchFolder folder;
  const std::string with_acl = folder.write("with", "previous");
  const std::string without_acl = folder.write("without", "previous");
  if (!set_attribute(with_acl, kAcl, acl_with_reader(kColleague))) {
    WARN("this file system has no ACLs");
    return;
  }
  REQUIRE(set_attribute(folder.path(""), "system.posix_acl_default", acl_with_reader(kOwner)));
  const bool has_note = set_attribute(with_acl, "user.note", "kept");
  const mode_t mode = status_of(without_acl).st_mode;
  for (const Writer save : kWriters) {
    save(with_acl);
    save(without_acl);
    CHECK(attribute_of(with_acl, kAcl) == acl_with_reader(kColleague));
    CHECK(attribute_of(with_acl, "user.note") == (has_note ? "kept" : ""));
    CHECK(attribute_of(without_acl, kAcl).empty());
    CHECK(status_of(without_acl).st_mode == mode);
  }
  save_npy(folder.path("new"));
  CHECK(attribute_of(folder.path("new"), kAcl) == acl_with_reader(kOwner));
}

TEST_CASE("a user keeps a file's group, and is refused a file whose owner would change") {
  if (geteuid() != 0) {
    WARN("only root can act as other users");
    return;
  }
  const ScratchFolder folder;
  const std::string own = folder.write("own", "previous");
  const std::string shared = folder.write("shared", "previous");
  REQUIRE(chmod(folder.path("").c_str(), 0777) == 0);
  REQUIRE(chmod(shared.c_str(), 0660) == 0);
  REQUIRE(chown(own.c_str(), kOwner, kTeam) == 0);
  REQUIRE(chown(shared.c_str(), kColleague, kTeam) == 0);
  const std::string failure = failure_in_child([&](const Announce&) {
    demand(setgroups(1, &kTeam) == 0 && setgid(kOwner) == 0 && setuid(kOwner) == 0, "cannot change the user");
    save_npy(own);
    save_npy(shared);
  });
  INFO(failure);
  CHECK(failure.find("shared: it belongs to user 4002 and group 4003") != std::string::npos);
  CHECK(folder.read("shared") == "previous");
  CHECK(folder.read("own") != "previous");
  CHECK(status_of(own).st_gid == kTeam);
  CHECK(folder.file_count() == 2);
}

TEST_CASE("a save follows a chain of links, even to a file that does not exist yet") {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  fs::create_directory(folder.path("inner"));
  fs::create_symlink(folder.path("inner/relative"), folder.path("absolute"));
  fs::create_symlink("../new", folder.path("inner/relative"));
  save_npy(folder.path("absolute"));
  CHECK(fs::is_symlink(folder.path("absolute")));
  CHECK(fs::is_symlink(folder.path("inner/relative")));
  expect_values(tf::io::load_npy(folder.path("new")), {1, 1});
}

TEST_CASE("a save removes the temporary file of a killed save, but not that of a running one") {
  for (const Writer save : kWriters) {
    const ScratchFolder folder;
    const pid_t other = start_stalled_save(folder.path("other"));
    save(folder.path("file"));
    CHECK(folder.file_count() == 2);
    kill(other, SIGKILL);
    waitpid(other, nullptr, 0);
    save(folder.path("file"));
    CHECK(folder.file_count() == 1);
  }
}

TEST_CASE("a save leaves files with similar names alone") {
  const ScratchFolder folder;
  for (const char* name : {".tapeflow-notes.tmp", ".tapeflow-1-2.tmp.bak", "tapeflow-1-2.tmp", ".tapeflow-1.tmp",
                           ".tapeflow-1-2", "file.tmp"}) {
    folder.write(name, "mine");
  }
  std::filesystem::create_symlink("file.tmp", folder.path(".tapeflow-1-3.tmp"));
  std::filesystem::create_directory(folder.path(".tapeflow-1-4.tmp"));
  save_npy(folder.path("file"));
  CHECK(folder.file_count() == 9);
}

TEST_CASE("in a large folder, an abandoned temporary file is removed within a few saves") {
  const ScratchFolder folder;
  for (int i = 0; i < 2500; ++i) folder.write(std::to_string(i), "");
  save_npy(folder.path("0"));
  folder.write(".tapeflow-1-0.tmp", "abandoned");
  for (int i = 0; i < 3; ++i) save_npy(folder.path("0"));
  CHECK(folder.file_count() == 2500);
}

TEST_CASE("threads save into one folder at once", "[threads]") {
  const ScratchFolder folder;
  std::atomic<int> failures = 0;
  const auto keep_saving = [&](const char* name) {
    try {
      for (int i = 0; i < 50; ++i) save_npy(folder.path(name));
    } catch (const tf::Error&) {
      ++failures;
    }
  };
  {
    const std::jthread threads[] = {std::jthread(keep_saving, "a"), std::jthread(keep_saving, "a"),
                                    std::jthread(keep_saving, "b")};
  }
  CHECK(failures == 0);
  CHECK(folder.file_count() == 2);
}
