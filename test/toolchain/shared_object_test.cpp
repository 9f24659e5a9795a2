// Compiling C and loading it, in a host program that has threads, children and signal handlers of its own.
#include "lib/toolchain/shared_object.hpp"

#include <sys/stat.h>
#include <sys/time.h>

#include <algorithm>
#include <cstdlib>
#include <locale>
#include <map>
#include <optional>
#include <thread>

#include "lib/toolchain/c_compiler.hpp"
#include "lib/toolchain/file_lock.hpp"
#include "lib/toolchain/file_status.hpp"
#include "test/support/child_process.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

namespace fs = std::filesystem;
using tf::toolchain::FileLock;
using tf::toolchain::SharedObject;

constexpr uid_t kOtherUser = 12345;

std::string source_of(int number) { return "int number(void) { return " + std::to_string(number) + "; }\n"; }

int number_in(const SharedObject& object) { return reinterpret_cast<int (*)()>(object.symbol("number"))(); }

/// Compiles and calls a function that returns `number`.
int compiled(int number) { return number_in(SharedObject(source_of(number))); }

std::string comment_of(size_t bytes) { return "/*" + std::string(bytes, ' ') + "*/\n"; }

long open_descriptors() { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); }

/// Gives a test an empty cache, and the real compiler behind a script that counts its calls.
class Sandbox {
 public:
  Sandbox() {
    for (const std::string& word : tf::toolchain::c_compiler()) real_compiler += word + " ";
    set("TAPEFLOW_CACHE_DIR", cache.c_str());
    set("TAPEFLOW_CACHE_MB", nullptr);
    use_compiler(real_compiler + "\"$@\" && echo >>'" + folder.path("calls") + "'");
  }
  ~Sandbox() {
    for (const auto& [name, value] : original_) assign(name, value ? value->c_str() : nullptr);
  }

  /// Sets an environment variable, or unsets it for a null `value`, until the test ends.
  void set(const std::string& name, const char* value) {
    const char* before = std::getenv(name.c_str());
    original_.try_emplace(name, before == nullptr ? std::nullopt : std::optional<std::string>(before));
    assign(name, value);
  }

  void use_compiler(const std::string& script) {
    const std::string path = folder.write("compiler", "#!/bin/sh\n" + script + "\n");
    fs::permissions(path, fs::perms::owner_all);
    set("CC", path.c_str());
  }

  size_t compilations() const { return folder.read("calls").size(); }

  /// What the cache holds whose name ends in `ending`.
  std::vector<fs::path> in_cache(const std::string& ending) const {
    std::vector<fs::path> found;
    for (const fs::directory_entry& item : fs::recursive_directory_iterator(cache)) {
      if (item.path().string().ends_with(ending)) found.push_back(item.path());
    }
    return found;
  }

  ScratchFolder folder;
  std::string cache = fs::weakly_canonical(folder.path("above/cache"));
  std::string real_compiler;

 private:
  static void assign(const std::string& name, const char* value) {
    if (value == nullptr) {
      unsetenv(name.c_str());
    } else {
      setenv(name.c_str(), value, /*overwrite=*/1);
    }
  }

  std::map<std::string, std::optional<std::string>> original_;
};

/// Checks that a forked child can tell a compilation that succeeds from one that fails, after `prepare` has run in it.
void expect_compiles_after(const std::function<void()>& prepare) {
  const auto action = [&](const Announce&) {
    prepare();
    demand(compiled(1) == 1, "the result is wrong");
    demand(compiled(1) == 1, "the cached result is wrong");
    try {
      const SharedObject object("not C");
    } catch (const tf::Error& error) {
      demand(std::string(error.message()).find("function.c:1") != std::string::npos, error.message());
      return;
    }
    demand(false, "a failure was missed");
  };
  CHECK(failure_in_child(action).empty());
}

}  // namespace

TEST_CASE_METHOD(Sandbox, "a source is compiled once for each compiler, and no descriptor stays open") {
  const long descriptors = open_descriptors();
  CHECK(compiled(1) == 1);
  CHECK(compiled(2) == 2);
  CHECK(compiled(1) == 1);
  CHECK(compilations() == 2);

  set("LIBRARY_PATH", folder.path("libraries").c_str());
  CHECK(compiled(1) == 1);
  CHECK(compilations() == 3);

  use_compiler("exit 1");
  CHECK_THROWS_AS(compiled(1), tf::Error);
  CHECK(open_descriptors() == descriptors);
}

TEST_CASE_METHOD(Sandbox, "the key holds the CPU's features") {
  std::ifstream cpu("/proc/cpuinfo");
  std::string features;
  while (std::getline(cpu, features) && !features.starts_with("flags") && !features.starts_with("Features")) continue;
  REQUIRE(!features.empty());
  const auto has_features = [&](const std::string& word) { return word.find(features) != std::string::npos; };
  CHECK(std::ranges::any_of(tf::toolchain::c_recipe({"cc"}), has_features));
}

TEST_CASE_METHOD(Sandbox, "large sources that differ only at the end are told apart") {
  for (const int number : {1, 2, 1}) CHECK(number_in(SharedObject(comment_of(3 << 20) + source_of(number))) == number);
  CHECK(compilations() == 2);
}

TEST_CASE_METHOD(Sandbox, "compiled code calls libm, libc and its own functions") {
  const SharedObject object(R"(
    __attribute__((noinline)) double getpid(double x) { return __builtin_exp(x); }
    void apply(double* to, const double* from, unsigned long count) {
      __builtin_memcpy(to, from, count * sizeof(double));
      to[0] = getpid(to[0]);
    })");
  const std::vector<double> from{0.5, 2.0};
  std::vector<double> to(2);
  reinterpret_cast<void (*)(double*, const double*, size_t)>(object.symbol("apply"))(to.data(), from.data(), 2);
  CHECK(to[0] == Approx(std::exp(0.5)));
  CHECK(to[1] == 2.0);
  expect_error([&] { object.symbol("absent"); }, {"jit_compile: ", "absent"});
}

TEST_CASE_METHOD(Sandbox, "an exception passes through compiled code") {
  const bool refuses_gold = GENERATE(false, true);
  if (refuses_gold) use_compiler("case $* in *-fuse-ld=gold*) exit 1 ;; esac; " + real_compiler + "\"$@\"");
  const SharedObject object("int twice(int (*call)(void)) { return call() + call(); }");
  const auto twice = reinterpret_cast<int (*)(int (*)())>(object.symbol("twice"));
  expect_error([&] { twice([]() -> int { throw tf::Error("from a kernel"); }); }, {"from a kernel"});
}

TEST_CASE_METHOD(Sandbox, "a failure gives the compiler's message, and leaves no entry") {
  expect_error([] { const SharedObject object("int f(void) { return typo; }"); }, {"jit_compile: ", "typo"});
  use_compiler("exit 0");
  expect_error([] { compiled(1); }, {"failed without a message"});
  CHECK(in_cache(".tapeflow-entry").empty());
}

TEST_CASE_METHOD(Sandbox, "an undefined function is an error when loading") {
  expect_error([] { const SharedObject object("void gap(void); void f(void) { gap(); }"); }, {"cannot load", "gap"});
}

TEST_CASE_METHOD(Sandbox, "a missing compiler is named") {
  tf::toolchain::require_c_compiler();
  CHECK(compilations() == 0);

  set("CC", "no-such-compiler -O1");
  expect_error(tf::toolchain::require_c_compiler, {"jit_compile: ", "no-such-compiler", "CC", "Without jit_compile"});
  set("CC", nullptr);
  set("PATH", folder.path("empty").c_str());
  expect_error(tf::toolchain::require_c_compiler, {"jit_compile: ", "no C compiler", "CC", "Without jit_compile"});
  expect_error([] { compiled(1); }, {"jit_compile: ", "no C compiler"});
}

TEST_CASE_METHOD(Sandbox, "threads compile at once, and each source only once", "[threads]") {
  std::vector<int> results(6);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (int i = 0; i < 6; ++i) threads.emplace_back([&results, i] { results[i] = compiled(i % 2 + 1); });
  }
  CHECK(results == std::vector{1, 2, 1, 2, 1, 2});
  CHECK(compilations() == 2);
}

TEST_CASE_METHOD(Sandbox, "processes that compile at once do so only once") {
  CHECK(failure_in_child([](const Announce&) {
          const pid_t twin = fork();
          const bool right = compiled(1) == 1;
          if (twin == 0) _exit(right ? 0 : 1);
          int status = -1;
          demand(right && waitpid(twin, &status, 0) == twin && status == 0, "a result is wrong");
        }).empty());
  CHECK(compilations() == 1);
}

TEST_CASE_METHOD(Sandbox, "a forked child does not keep a lock that its parent has released") {
  std::optional<FileLock> lock(std::in_place);
  REQUIRE(lock->acquire(folder.path("lock"), FileLock::Mode::exclusive));
  const pid_t child = fork();
  REQUIRE(child >= 0);
  while (child == 0) pause();
  lock.emplace();
  CHECK(lock->acquire(folder.path("lock"), FileLock::Mode::exclusive_if_free));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST_CASE_METHOD(Sandbox, "the host's own settings do not matter") {
  SECTION("it ignores SIGCHLD, and still does afterwards") {
    expect_compiles_after([] {
      std::signal(SIGCHLD, SIG_IGN);
      compiled(1);
      demand(std::signal(SIGCHLD, SIG_IGN) == SIG_IGN, "the handler has changed");
    });
  }
  SECTION("it reaps every child from a timer that interrupts system calls") {
    expect_compiles_after([] {
      struct sigaction reap {};
      reap.sa_handler = [](int) {
        const int saved = errno;
        waitpid(-1, nullptr, WNOHANG);
        errno = saved;
      };
      sigaction(SIGCHLD, &reap, nullptr);
      sigaction(SIGALRM, &reap, nullptr);
      const itimerval often{.it_interval = {0, 1000}, .it_value = {0, 1000}};
      setitimer(ITIMER_REAL, &often, nullptr);
    });
  }
  SECTION("it has closed its standard streams") {
    expect_compiles_after([] {
      for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(stream);
    });
  }
  SECTION("its locale groups digits") {
    struct Grouping : std::numpunct<char> {
      std::string do_grouping() const override { return "\3"; }
    };
    expect_compiles_after([] { std::locale::global(std::locale(std::locale::classic(), new Grouping)); });
    CHECK(compiled(1) == 1);
  }
  SECTION("its umask is 000") {
    expect_compiles_after([] { umask(0); });
  }
  CHECK(compilations() == 1);
}

TEST_CASE_METHOD(Sandbox, "loaded code outlives its entry") {
  set("TAPEFLOW_CACHE_MB", "0");
  const SharedObject first(source_of(1));
  const fs::path file = in_cache(".so").at(0);
  const SharedObject second(source_of(2));
  CHECK(!fs::exists(file));
  CHECK(number_in(first) == 1);
  CHECK(number_in(second) == 2);

  // The same entry is built again, while the first object is still loaded.
  const SharedObject third(source_of(1));
  CHECK(third.symbol("number") != first.symbol("number"));
  CHECK(number_in(third) == 1);
}

TEST_CASE_METHOD(Sandbox, "a damaged or exposed file is built again") {
  compiled(1);
  const fs::path object = in_cache(".so").at(0);
  const fs::path manifest = in_cache("manifest").at(0);
  SECTION("a truncated object") { fs::resize_file(object, 100); }
  SECTION("a truncated manifest") { fs::resize_file(manifest, fs::file_size(manifest) - 10); }
  SECTION("an object that others can write") { fs::permissions(object, fs::perms::all); }
  SECTION("a manifest that others can write") { fs::permissions(manifest, fs::perms::all); }
  SECTION("a folder that others can write") { fs::permissions(object.parent_path(), fs::perms::all); }
  SECTION("an object of zeros whose fingerprint matches, as after a power cut") {
    std::string text = tf::toolchain::read_file(manifest).value();
    const std::string before = tf::toolchain::fingerprint(object);
    tf::toolchain::write_file(object, std::string(fs::file_size(object), '\0'));
    text.replace(text.rfind(before), before.size(), tf::toolchain::fingerprint(object));
    tf::toolchain::write_file(manifest, text);
  }
  SECTION("a copy of the cache, whose manifest names the original") {
    fs::copy(cache, folder.path("copy"), fs::copy_options::recursive);
    set("TAPEFLOW_CACHE_DIR", folder.path("copy").c_str());
  }
  CHECK(compiled(1) == 1);
  CHECK(compilations() == 2);
}

TEST_CASE_METHOD(Sandbox, "a folder that another user could write is refused") {
  compiled(1);
  const std::vector<fs::path> folders{in_cache(".tapeflow-entry").at(0), cache, fs::path(cache).parent_path()};
  const std::string path = folders[GENERATE(0, 1, 2)];
  const std::string exposed = "because " + path + " ";
  fs::create_directory_symlink(cache, folder.path("link"));
  set("TAPEFLOW_CACHE_DIR", folder.path("link").c_str());
  const auto expect_refusal = [&](const char* reason) {
    expect_error([] { compiled(1); }, {"jit_compile: ", exposed.c_str(), reason, "TAPEFLOW_CACHE_DIR"});
  };

  REQUIRE(chmod(path.c_str(), 0707) == 0);
  expect_refusal("written by other users");
  if (geteuid() == 0) {  // Nobody else can give a folder away.
    REQUIRE(chmod(path.c_str(), 0770) == 0);
    REQUIRE(chown(path.c_str(), 0, kOtherUser) == 0);
    expect_refusal("written by other users");
    REQUIRE(chown(path.c_str(), kOtherUser, 0) == 0);
    expect_refusal("belongs to another user");
    REQUIRE(chown(path.c_str(), 0, 0) == 0);  // The group root is the user root's own, so it may write.
  } else {
    REQUIRE(chmod(path.c_str(), 0700) == 0);
  }
  CHECK(compiled(1) == 1);
  CHECK(compilations() == 1);
}

TEST_CASE_METHOD(Sandbox, "an entry that is a link is neither followed nor evicted") {
  compiled(1);
  const fs::path entry = in_cache(".tapeflow-entry").at(0);
  fs::rename(entry, folder.path("elsewhere"));
  fs::create_directory_symlink(folder.path("elsewhere"), entry);
  expect_error([] { compiled(1); }, {"symbolic link"});
  set("TAPEFLOW_CACHE_MB", "0");
  CHECK(compiled(2) == 2);
  CHECK(fs::exists(folder.path("elsewhere/manifest")));
}

TEST_CASE_METHOD(Sandbox, "in a sticky folder each user has a cache of their own") {
  fs::create_directory(folder.path("above"));
  fs::create_directory(cache);
  fs::permissions(folder.path("above"), fs::perms::owner_all);
  fs::permissions(cache, fs::perms::all | fs::perms::sticky_bit);
  CHECK(compiled(1) == 1);
  CHECK(in_cache(".tapeflow-entry").at(0).parent_path().filename() == "tapeflow-" + std::to_string(geteuid()));
}

TEST_CASE_METHOD(Sandbox, "a cache that cannot be written is named") {
  SECTION("a file is in the way") {
    set("TAPEFLOW_CACHE_DIR", (folder.write("file", "") + "/cache").c_str());
    expect_error([] { compiled(1); }, {"jit_compile: ", "file/cache", "TAPEFLOW_CACHE_DIR"});
  }
  SECTION("there is no home folder") {
    for (const char* name : {"TAPEFLOW_CACHE_DIR", "XDG_CACHE_HOME", "HOME"}) set(name, nullptr);
    expect_error([] { compiled(1); }, {"jit_compile: HOME is not set", "TAPEFLOW_CACHE_DIR"});
  }
  SECTION("there is no room for a file") {
    const std::string failure = failure_in_child([](const Announce&) {
      std::signal(SIGXFSZ, SIG_IGN);
      const rlimit few_bytes{8, 8};
      setrlimit(RLIMIT_FSIZE, &few_bytes);
      compiled(1);
    });
    CHECK(failure.find("jit_compile: cannot write " + cache) != std::string::npos);
    CHECK(failure.find("TAPEFLOW_CACHE_DIR") != std::string::npos);
  }
}

TEST_CASE_METHOD(Sandbox, "a cache of many entries stays bounded without being measured for each build") {
  set("TAPEFLOW_CACHE_MB", "1");
  compiled(0);
  const auto add_entry = [&](int number, size_t bytes) {
    const std::string entry = cache + "/" + std::to_string(number) + ".tapeflow-entry";
    REQUIRE(mkdir(entry.c_str(), S_IRWXU) == 0);
    tf::toolchain::write_file(entry + "/leftover", std::string(bytes, 'x'));
    return entry;
  };
  for (int i = 0; i < 6; ++i) add_entry(i, 0);
  compiled(1);  // Measures eight entries, so the next check is due after two more builds.

  const std::string from_a_killed_build = add_entry(6, 2 << 20);
  compiled(2);
  compiled(3);
  CHECK(fs::exists(from_a_killed_build));
  compiled(4);
  CHECK(!fs::exists(from_a_killed_build));

  // What is built here counts at once.
  for (int i = 0; i < 4; ++i) {
    const SharedObject object(comment_of(400'000) + source_of(i));
    uintmax_t bytes = 0;
    for (const fs::path& manifest : in_cache("manifest")) bytes += fs::file_size(manifest);
    CHECK(bytes <= 1 << 20);
  }
}
