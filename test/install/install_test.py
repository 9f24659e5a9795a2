"""Each way of using tapeflow from another project builds and runs train.cpp outside the checkout.

The routes that compile the whole library again, from the last commit, run only with TAPEFLOW_TEST_ALL_ROUTES=1.
"""

import os
import re
import shlex
import shutil
import unittest

from support.harness import BUILD, COMPILER, ROOT, attempt, output, temporary_folder

TRAINED = "slope 3.00, intercept -1.00\n"

# Where libtapeflow-mpi plugs into libtapeflow. No installed header declares them.
REPLICA_HOOKS = {"ReplicaGroup", "replica_group", "set_replica_group", "replica_rank", "sum_over_replicas"}
GRAPHDEF_HOOKS = {"refuse_while_tracing", "refuse_to_reuse_trace", "values_if_known", "specialize_if_known"}
ONNX_HOOKS = {"flat_trace"}

WRONG = """#include <cstdio>
#include <tapeflow/nn/layers.hpp>
#include <tapeflow/constant.hpp>
int main() try {
  tapeflow::nn::Sequential{tapeflow::nn::Dense(2, 2)}(tapeflow::ones({1, 3}));
} catch (const tapeflow::Error& error) {
  std::puts(error.what());
}
"""

# It prints 6.
ONNX = """#include <cstdio>
#include <tapeflow/arithmetic.hpp>
#include <tapeflow/constant.hpp>
#include <tapeflow/onnx.hpp>
int main() {
  tapeflow::io::save_onnx("twice.onnx", [](const tapeflow::Tensor& x) { return x + x; }, {{"x"}});
  std::printf("%g", tapeflow::io::load_onnx("twice.onnx")(tapeflow::constant(3.0F)).item<double>());
}
"""

ONNX_IN_CMAKE = """
find_package(tapeflow REQUIRED COMPONENTS onnx)
add_executable(onnx onnx.cpp)
target_link_libraries(onnx PRIVATE tapeflow::onnx)
"""

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(user CXX)
find_package(tapeflow 0.1 REQUIRED)
add_library(objects OBJECT train.cpp)
target_link_libraries(objects PRIVATE tapeflow::tapeflow)
add_executable(shared $<TARGET_OBJECTS:objects>)
target_link_libraries(shared PRIVATE tapeflow::tapeflow)
add_executable(static $<TARGET_OBJECTS:objects>)
target_link_libraries(static PRIVATE tapeflow::static)
"""

# It says what one call of find_package has found.
CMAKE_PROBE = """
cmake_minimum_required(VERSION 3.19)
project(user NONE)
find_package(tapeflow ${REQUEST})
set(found "found:")
foreach(name tapeflow static)
  if(tapeflow_FOUND AND TARGET tapeflow::${name})
    string(APPEND found " ${name}")
  endif()
endforeach()
message(STATUS "${found}.")
"""

MESON_PROJECT = """
project('user', 'cpp', default_options: ['cpp_std=c++20'])
executable('train', 'train.cpp', dependencies: dependency('tapeflow'))
executable('onnx', 'onnx.cpp', dependencies: dependency('tapeflow-onnx'))
"""


def find(folder, name):
    return next(path for path in folder.rglob(name) if path.is_file())


class Route(unittest.TestCase):
    def setUp(self):
        self.project = temporary_folder()
        shutil.copy(ROOT / "test/install/train.cpp", self.project)
        self.env = {"CXX": COMPILER, "TAPEFLOW_CACHE_DIR": self.project / "cache", "LD_LIBRARY_PATH": ""}

    def call(self, *command):
        return output(*command, cwd=self.project, env=self.env)


class Installed(Route):
    """This build, installed somewhere other than the prefix that it was configured for."""

    @classmethod
    def setUpClass(cls):
        cls.staged = temporary_folder()
        output("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", cls.staged)
        cls.library = find(cls.staged, "libtapeflow.so.1")
        cls.command = find(cls.staged, "tapeflow")

    def flags(self, module, libraries=True):
        self.env["PKG_CONFIG_PATH"] = f"{self.library.parent}/pkgconfig:{os.environ.get('PKG_CONFIG_PATH', '')}"
        return shlex.split(self.call("pkg-config", "--cflags", *(["--libs"] if libraries else []), module))

    def assert_trains(self, program, shared):
        if shared and self.command.parent == self.staged / "usr/bin":
            self.env["LD_LIBRARY_PATH"] = self.library.parent  # An installation for /usr asks for no run path.
        self.assertEqual(self.call(program), TRAINED)
        loaded = re.findall(r"libtapeflow\.so\.1 => (\S+)", self.call("ldd", program))
        self.assertEqual([os.path.realpath(path) for path in loaded], [str(self.library)] if shared else [])

    def test_pkg_config(self):
        self.call(COMPILER, "-std=c++20", "train.cpp", *self.flags("tapeflow"))
        self.assert_trains("./a.out", shared=True)

    def test_static_linking(self):
        self.call(COMPILER, "-std=c++20", "train.cpp", *self.flags("tapeflow-static"))
        self.assert_trains("./a.out", shared=False)

    def test_errors_name_the_line_with_either_library(self):
        (self.project / "wrong.cpp").write_text(WRONG)
        self.env["LD_LIBRARY_PATH"] = self.library.parent
        self.call(COMPILER, "-std=c++20", "-g", "-c", "wrong.cpp", *self.flags("tapeflow", libraries=False))
        for module in ("tapeflow", "tapeflow-static"):
            self.call(COMPILER, "wrong.o", *self.flags(module))
            self.assertRegex(self.call("./a.out"), r"^Dense: .*\(in the layer 0 of Sequential, at wrong\.cpp:5\)$")

    @unittest.skipUnless(shutil.which("cmake"), "needs CMake")
    def test_cmake(self):
        (self.project / "CMakeLists.txt").write_text(CMAKE_PROJECT)
        self.call("cmake", "-G", "Ninja", "-B", "out", f"-DCMAKE_PREFIX_PATH={self.command.parents[1]}")
        self.call("cmake", "--build", "out")
        self.assert_trains("out/shared", shared=True)
        self.assert_trains("out/static", shared=False)

    def find_package(self, request, hidden_module=None):
        """The result of configuring CMAKE_PROBE. A hidden module is one whose own dependency is absent."""
        (self.project / "CMakeLists.txt").write_text(CMAKE_PROBE)
        modules = temporary_folder()
        if hidden_module:
            (modules / f"{hidden_module}.pc").write_text("Name: a\nDescription: a\nVersion: 99\nRequires: absent\n")
        settings = [f"-DCMAKE_PREFIX_PATH={self.command.parents[1]}", f"-DREQUEST={request.replace(' ', ';')}"]
        env = {"PKG_CONFIG_PATH": f"{modules}:{os.environ.get('PKG_CONFIG_PATH', '')}"}
        return attempt("cmake", "-G", "Ninja", "-B", temporary_folder(), *settings, cwd=self.project, env=env)

    @unittest.skipUnless(shutil.which("cmake"), "needs CMake")
    def test_cmake_goes_on_without_what_it_was_not_asked_for(self):
        self.assertIn("found: tapeflow static.", self.find_package("QUIET").stdout)
        for request, hidden_module, found in [
            ("QUIET", "libzip", "found: tapeflow."),
            ("REQUIRED OPTIONAL_COMPONENTS static", "libzip", "found: tapeflow."),
            ("QUIET COMPONENTS static", "libzip", "found:."),
            ("QUIET", "fmt", "found:."),
        ]:
            with self.subTest(request=request, hidden_module=hidden_module):
                result = self.find_package(request, hidden_module)
                self.assertEqual((result.returncode, result.stderr), (0, ""))
                self.assertIn(found, result.stdout)

        result = self.find_package("REQUIRED COMPONENTS static", "libzip")
        self.assertNotEqual(result.returncode, 0)
        self.assertRegex(result.stderr, r"(?s)tapeflow-static.*libzip")

    @unittest.skipUnless(shutil.which("cmake"), "needs CMake")
    def test_cmake_heeds_versions_and_ranges(self):
        version = self.call("pkg-config", "--modversion", find(self.staged, "tapeflow.pc")).strip()
        served = ["0.1", f"{version} EXACT", "0.1...<99", f"0.0...{version}", f"{version}...99"]
        refused = ["99", "0.0 EXACT", f"0.0...<{version}", "0.0.1...0.0.9", "98...99"]
        for request in served + refused:
            with self.subTest(request):
                is_found = "found: tapeflow" in self.find_package(f"{request} QUIET").stdout
                self.assertEqual(is_found, request in served)

    @unittest.skipUnless((BUILD / "libtapeflow-onnx.so").exists() and shutil.which("cmake"), "needs protobuf and CMake")
    def test_every_route_provides_the_onnx_library(self):
        (self.project / "onnx.cpp").write_text(ONNX)
        self.assertEqual(self.call(self.command, "run", "onnx.cpp"), "6")
        self.call(COMPILER, "-std=c++20", "onnx.cpp", *self.flags("tapeflow-onnx"))
        (self.project / "CMakeLists.txt").write_text(CMAKE_PROJECT + ONNX_IN_CMAKE)
        self.call("cmake", "-G", "Ninja", "-B", "out", f"-DCMAKE_PREFIX_PATH={self.command.parents[1]}")
        self.call("cmake", "--build", "out", "--target", "onnx")
        if self.command.parent == self.staged / "usr/bin":
            self.env["LD_LIBRARY_PATH"] = self.library.parent
        self.assertEqual([self.call("./a.out"), self.call("out/onnx")], ["6", "6"])

    def test_the_command_reads_nothing_from_the_checkout(self):
        self.assertIn("SIMD target", self.call(self.command, "info"))
        self.assertEqual(self.call(self.command, "run", "train.cpp"), TRAINED)
        inputs = "".join(path.read_text() for path in self.project.glob("cache/*/manifest"))
        self.assertIn(str(self.library.parent / "libtapeflow.so"), inputs)
        for folder in (ROOT / "include", ROOT / "lib", BUILD):
            self.assertNotIn(f'"{folder}/', inputs)

    def test_the_stripped_library_is_under_10_mb(self):
        self.call("strip", "-o", "stripped.so", self.library)
        self.assertLess((self.project / "stripped.so").stat().st_size, 10_000_000)

    def test_only_the_public_api_is_exported(self):
        code = re.sub("//.*", "", "".join(path.read_text() for path in self.staged.rglob("tapeflow/**/*.hpp")))
        public = set(re.findall(r"\w+", code)) | REPLICA_HOOKS | GRAPHDEF_HOOKS | ONNX_HOOKS
        for library in self.library.parent.glob("libtapeflow*.so"):
            symbols = self.call("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
            self.assertTrue(symbols)
            for symbol in symbols:
                # In a mangled name each part follows its length.
                match = re.match(r"_Z[A-Za-z_\d]*?N[KRO]*8tapeflow(\d*)(.*)", symbol)
                self.assertTrue(match, symbol)
                self.assertIn(match[2][: int(match[1])] if match[1] else "operator", public | {"operator"}, symbol)


@unittest.skipUnless(os.environ.get("TAPEFLOW_TEST_ALL_ROUTES") == "1", "builds the library again")
class FromSource(Route):
    def test_meson_wrap(self):
        (self.project / "meson.build").write_text(MESON_PROJECT)
        (self.project / "subprojects").mkdir()
        (self.project / "subprojects/tapeflow.wrap").write_text(
            f"[wrap-git]\nurl = {ROOT.as_uri()}\nrevision = head\n\n"
            "[provide]\ndependency_names = tapeflow, tapeflow-onnx\n"
        )
        (self.project / "onnx.cpp").write_text(ONNX)
        self.call("meson", "setup", "out", "--buildtype=plain", "--force-fallback-for=tapeflow")
        self.call("ninja", "-C", "out", "train", "onnx")
        self.assertEqual([self.call("out/train"), self.call("out/onnx")], [TRAINED, "6"])

    def test_the_tarball_installs_a_command_that_outlives_its_sources(self):
        self.call("git", "clone", ROOT, "clone")
        self.call("meson", "setup", "clone/build", "clone")
        self.call("meson", "dist", "-C", "clone/build", "--no-tests")
        self.call("tar", "xf", find(self.project, "tapeflow-*.tar.xz"))
        (source,) = self.project.glob("tapeflow-*")
        self.call("meson", "setup", source / "build", source, f"--prefix={self.project}/prefix")
        self.call("meson", "install", "-C", source / "build")
        shutil.rmtree(source)
        shutil.rmtree(self.project / "clone")
        (self.project / "prefix").rename(self.project / "moved, it's")
        self.assertEqual(self.call("moved, it's/bin/tapeflow", "run", "train.cpp"), TRAINED)


if __name__ == "__main__":
    unittest.main()
