"""Reads the examples out of a page of the manual, runs them, and compares what they print with what the page shows.

docs/internals/writing_docs.md describes the words that may follow a block's opening fence.
"""

import itertools
import os
import re
import shutil
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from support.harness import BUILD, ROOT, attempt

FENCED_BLOCK = re.compile(r"^(?P<indent> *)```(?P<words>.*)\n(?P<text>(?s:.*?))^(?P=indent)```$", re.MULTILINE)
INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
TOKEN = re.compile(r"\.\.\.|-?\d+(?:\.(?!\.\.)\d*)?(?:e[-+]?\d+)?|[^\W\d]+|\S")
PICTURE = re.compile(r"\]\((images/[^)]+\.svg)\)")
COORDINATE = re.compile(r"\d+\.\d+")
NUMBER = re.compile(r"-?\d+(?P<fraction>\.\d*)?(?P<exponent>e[-+]?\d+)?")

# Results differ in their last bits between CPUs, and between numbers of threads.
DEFAULT_TOLERANCE = 1e-4

# A plot may differ from the one on the page by this many pixels in each coordinate.
PIXEL_TOLERANCE = 2

# Printed between the blocks of one program, to tell which block printed what.
BLOCK_END = "\x1e"

# Each page runs in a folder of its own, which starts with the data files of the examples.
DATA_FILES = sorted((ROOT / "docs/examples").glob("*.csv"))

OPTIONAL_LIBRARIES = {"distribute.hpp": "mpi", "graph_def.hpp": "graphdef", "onnx.hpp": "onnx"}
KNOWN_WORDS = {"continued", "file", "run", "tolerance"}


@dataclass
class Block:
    language: str
    options: dict[str, str]
    text: str
    line: int
    shown_output: "Block | None" = None


@dataclass
class Example:
    """One program or shell script, which may be spread over several blocks."""

    blocks: list[Block] = field(default_factory=list)


def read_blocks(text: str) -> list[Block]:
    """The blocks of a page. An `output` block is attached to the one before it."""
    blocks: list[Block] = []
    for match in FENCED_BLOCK.finditer(text):
        language, *words = match["words"].split() or [""]
        options = {name: value for name, _, value in (word.partition("=") for word in words)}
        line = text.count("\n", 0, match.start("text")) + 1
        if unknown := options.keys() - KNOWN_WORDS:
            raise ValueError(f"line {line - 1}: unknown words after the fence: {sorted(unknown)}")
        block = Block(language, options, textwrap.dedent(match["text"]), line)
        if language != "output":
            blocks.append(block)
        elif blocks and is_runnable(blocks[-1]) and blocks[-1].shown_output is None:
            blocks[-1].shown_output = block
        else:
            raise ValueError(f"line {line - 1}: this output follows no block that runs")
    return blocks


def is_runnable(block: Block) -> bool:
    return block.language == "cpp" or "run" in block.options


def read_examples(text: str) -> list[Example]:
    """The examples of a page in order, with the blocks that only write a file."""
    examples: list[Example] = []
    last_program = None
    for block in read_blocks(text):
        if "continued" in block.options:
            if last_program is None:
                raise ValueError(f"line {block.line - 1}: there is no program to continue")
            last_program.blocks.append(block)
        elif is_runnable(block) or "file" in block.options:
            examples.append(Example([block]))
            if block.language == "cpp":
                last_program = examples[-1]
    return examples


def program_text(example: Example, page_name: str) -> str:
    """Statements become the body of a main(). Compiler errors then point at the lines of the page."""
    first = example.blocks[0]
    if "int main(" in first.text and len(example.blocks) == 1:
        return first.text

    includes = [include for block in example.blocks for include in INCLUDE.findall(block.text)]
    bodies = [f'#line {block.line} "{page_name}"\n{INCLUDE.sub("", block.text)}' for block in example.blocks]
    body = f"std::fputc({ord(BLOCK_END)}, stdout);\n".join(bodies)
    opening = ["#include <tapeflow/tapeflow.hpp>", *includes, "namespace tf = tapeflow;", "int main() {"]
    return "\n".join([*opening, body, "}\n"])


def needs_a_missing_library(text: str) -> bool:
    needed = [name for header, name in OPTIONAL_LIBRARIES.items() if f"<tapeflow/{header}>" in text]
    return any(not (BUILD / f"libtapeflow-{name}.so").exists() for name in needed)


def numbers_agree(shown: str, printed: str, tolerance: float | None) -> bool:
    """An integer has to be exact, unless the page gives a tolerance. A fraction may also be rounded the other way."""
    parts = NUMBER.fullmatch(shown)
    if parts is None or not NUMBER.fullmatch(printed):
        return False
    difference = abs(float(shown) - float(printed))
    if tolerance is None and not parts["fraction"] and not parts["exponent"]:
        return difference == 0

    decimals = len(parts["fraction"] or ".") - 1
    last_place = float(f"1{parts['exponent'] or ''}") / 10**decimals if decimals >= 2 else 0
    return difference <= max((tolerance or DEFAULT_TOLERANCE) * abs(float(shown)), 1.01 * last_place)


def outputs_agree(shown: str, printed: str, tolerance: float | None = None) -> bool:
    """Spacing does not count, and `...` in what is shown stands for any text."""
    printed_tokens = TOKEN.findall(printed)
    positions = {0}  # How many printed tokens the shown ones so far may stand for.
    for token in TOKEN.findall(shown):
        if not positions:
            return False
        if token == "...":
            positions = set(range(min(positions), len(printed_tokens) + 1))
            continue
        candidates = {position: printed_tokens[position] for position in positions if position < len(printed_tokens)}
        positions = {
            position + 1
            for position, candidate in candidates.items()
            if candidate == token or numbers_agree(token, candidate, tolerance)
        }
    return len(printed_tokens) in positions


def pictures_agree(shown: str, drawn: str) -> bool:
    """Whether two SVG files are the same, apart from small shifts."""
    if COORDINATE.sub("", shown) != COORDINATE.sub("", drawn):
        return False
    pairs = zip(COORDINATE.findall(shown), COORDINATE.findall(drawn), strict=True)
    return all(abs(float(a) - float(b)) <= PIXEL_TOLERANCE for a, b in pairs)


def stale_pictures(page: Path, folder: Path) -> list[str]:
    """The pictures on a page that differ from the files of the same name that its examples wrote in `folder`."""
    pictures = [page.parent / link for link in PICTURE.findall(page.read_text())]
    return [
        f"{picture}: the page's code draws another picture"
        for picture in pictures
        if (folder / picture.name).exists()
        and not pictures_agree(picture.read_text(), (folder / picture.name).read_text())
    ]


def run_example(example: Example, page_name: str, folder: Path) -> list[str]:
    """The faults of one example. It may end in an error only if the page shows that."""
    first = example.blocks[0]
    file = folder / first.options.get("file", "script.cpp")
    if first.language == "cpp":
        file.write_text(program_text(example, page_name))
        command = f"tapeflow run {file.name}"
    elif "run" in first.options:
        command = first.text
    else:
        file.write_text(first.text)
        return []

    settings = {
        "PATH": f"{BUILD / 'lib/cli'}:{os.environ['PATH']}",
        "OMPI_MCA_pml": "ob1",  # These two keep MPI off the network.
        "OMPI_MCA_btl": "self,vader",
    }
    result = attempt("sh", "-e", "-c", f"exec 2>&1\n{command}", cwd=folder, env=settings)
    outputs = result.stdout.split(BLOCK_END)

    faults = []
    for block, printed in itertools.zip_longest(example.blocks, outputs, fillvalue=None):
        assert block is not None
        shown = block.shown_output or Block("output", {}, "", block.line)
        tolerance = float(shown.options["tolerance"]) if "tolerance" in shown.options else None
        if printed is None:
            faults.append(f"{page_name}:{block.line}: the program ended before this block")
        elif not outputs_agree(shown.text, printed, tolerance):
            faults.append(f"{page_name}:{block.line}: the page shows\n{shown.text}but the block prints\n{printed}")

    last_output = example.blocks[-1].shown_output
    shows_error = last_output is not None and "error" in last_output.text
    if not faults and result.returncode != 0 and not shows_error:
        faults.append(f"{page_name}:{first.line}: it ended with status {result.returncode}\n{result.stdout}")
    return faults


def run_page(text: str, page_name: str, folder: Path) -> list[str]:
    """The faults of a page. Its examples run in order in one folder, so each finds the files of those before it."""
    for path in DATA_FILES:
        shutil.copy(path, folder)
    faults = []
    for example in read_examples(text):
        if any(needs_a_missing_library(block.text) for block in example.blocks):
            print(f"{page_name}:{example.blocks[0].line}: skipped from here on, for want of an optional library")
            break
        faults += run_example(example, page_name, folder)
    return faults
