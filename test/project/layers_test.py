"""A layer includes only itself and the layers before it.

A public header needs no entry here. It belongs to the first layer that has a source file whose first #include it is,
or, if no source file implements it, to the last layer among the headers that it includes.
"""

import re
import unittest

from support.harness import ROOT

# A layer takes in its subfolders. The families in lib/ops are one layer, because their gradient rules call each other.
LAYERS = [
    "kernels/runtime",
    "kernels/simd",
    "kernels/movement",
    "kernels/elementwise",
    "kernels/reduce",
    "kernels/random",
    "kernels/product",
    "kernels/linalg",
    "kernels/convolution",
    "kernels/nn",
    "lib/core",
    "lib/dispatch",
    "lib/scalars",
    "lib/ops",
    "tape",
    "lib/graph",
    "lib/toolchain",
    "lib/plan",
    "lib/trace",
    "lib/transform",
    "lib/solvers",
    "lib/registry",
    "lib/io",
    "lib/graphdef",
    "lib/measure",
    "lib/nn",
    "lib/optimize",
    "lib/data",
    "lib/report",
    "lib/checkpoint",
    "lib/train",
    "lib/onnx",
    "lib/distribute",
    "lib/cli",
]
PUBLIC = "include/tapeflow/"
CORE = LAYERS.index("lib/core")
SLOW_HEADERS = re.compile(r"(iostream|filesystem|ranges|regex)$|xtensor|nlohmann|fmt/")


def read_includes():
    """Each source file's includes, with the project's own as paths from the root."""
    includes = {}
    for folder in ("include", "kernels", "lib", "tape"):
        for path in sorted((ROOT / folder).rglob("*.[ch]pp")):
            names = re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', path.read_text(), re.MULTILINE)
            resolved = []
            for name in names:
                places = [place.resolve() for place in (ROOT / name, ROOT / "include" / name, path.parent / name)]
                resolved.append(next((str(place.relative_to(ROOT)) for place in places if place.is_file()), name))
            includes[str(path.relative_to(ROOT))] = resolved
    return includes


def reachable(includes, file):
    found, pending = set(), [file]
    while pending:
        fresh = set(includes.get(pending.pop(), [])) - found
        found |= fresh
        pending += fresh
    return found


def assign_layers(includes):
    layers = {}
    for file in (file for file in includes if not file.startswith(PUBLIC)):
        ranks = [rank for rank, folder in enumerate(LAYERS) if file.startswith(folder + "/")]
        assert ranks, f"{file} is in no layer; add its folder to LAYERS"
        layers[file] = ranks[0]
    for file, rank in list(layers.items()):
        first = next(iter(includes[file]), "")
        if file.endswith(".cpp") and first.startswith(PUBLIC):
            layers[first] = max(CORE, min(rank, layers.get(first, rank)))
    implemented = dict(layers)
    for header in includes.keys() - implemented.keys():
        layers[header] = max([CORE] + [implemented.get(name, CORE) for name in reachable(includes, header)])
    return layers


def violations(includes):
    layers = assign_layers(includes)
    found = []
    for file, names in includes.items():
        for name in (name for name in names if name in layers):
            if layers[name] > layers[file]:
                found.append(f"{file} ({LAYERS[layers[file]]}) includes {name} ({LAYERS[layers[name]]})")
            elif file.startswith(PUBLIC) and not name.startswith(PUBLIC):
                found.append(f"{file} includes {name}, which is not installed")
    return found


class Layers(unittest.TestCase):
    maxDiff = None

    def test_no_file_includes_a_later_layer(self):
        self.assertEqual(violations(read_includes()), [])

    def test_the_architecture_page_lists_the_layers_in_order(self):
        page = (ROOT / "docs/internals/architecture.md").read_text()
        listed = re.findall(r"^\| `((?:kernels|lib|tape)[\w/]*)/` \|", page, re.MULTILINE)
        self.assertEqual(listed, LAYERS)

    def test_the_umbrella_header_includes_nothing_slow(self):
        included = reachable(read_includes(), PUBLIC + "tapeflow.hpp")
        self.assertIn(PUBLIC + "error.hpp", included)
        self.assertEqual([name for name in included if SLOW_HEADERS.match(name)], [])

    def test_violations_are_found(self):
        project = {
            PUBLIC + "tape.hpp": [],
            PUBLIC + "inline.hpp": [PUBLIC + "tape.hpp"],
            "tape/tape.cpp": [PUBLIC + "tape.hpp"],
            "lib/core/pool.hpp": [],
            "kernels/product/gemm.hpp": [],
        }
        self.assertEqual(violations(project), [])
        for file, names in [
            ("kernels/nn/add.cpp", ["lib/core/pool.hpp"]),
            ("kernels/runtime/add.cpp", ["kernels/product/gemm.hpp"]),
            ("lib/ops/add.cpp", ["vector", PUBLIC + "tape.hpp"]),
            ("lib/ops/add.hpp", [PUBLIC + "inline.hpp"]),
            (PUBLIC + "leaky.hpp", ["lib/core/pool.hpp"]),
        ]:
            self.assertEqual(len(violations(project | {file: names})), 1, file)


if __name__ == "__main__":
    unittest.main()
