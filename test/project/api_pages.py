"""Writes the pages of docs/reference/api/ from the declarations and comments of the public headers."""

import itertools
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatch

from .header_reader import Declaration, Header, Kind, file_name, with_members

FOLDER = "docs/reference/api"
INDEX = "README.md"
UMBRELLA = "tapeflow.hpp"
COMMAND = "ninja -C build api-reference"

INTRODUCTION = """\
Each public header has a page, made from its comments. If you know the name that you want, look it up in the
[index of names](#index-of-names).

- `tf` stands for the namespace `tapeflow`, as after `namespace tf = tapeflow;`.
- Options are passed as a struct with designated initialisers, as in `{.keepdims = true}`. Name them in the order of
  their table. A default of `{}` means empty or unset.
- A shape is written as \\[batch, ..., channels\\], where the dots stand for any number of axes.
- "Throws" means that a function throws a `tf::Error`."""

# The sections of the index, with patterns for their headers. A header that matches none is among the operations.
OPERATIONS = "Operations on tensors"
TOPICS = {
    "Tensors and variables": "tensor variable constant shape dtype index operand print error assign_slice",
    OPERATIONS: "",
    "Gradients": "autodiff/* context",
    "Tracing, loops and graphs": "transform/* graph/*",
    "Solvers": "solvers/*",
    "Neural networks": "nn/* activation convolution",
    "Training": "train/* distribute",
    "Files and other libraries": "io/* onnx graph_def pytorch_layout xtensor format",
    "Threads, time and memory": "measure/*",
    "Defining operations": "extend/*",
    "Other headers": "tapeflow scope_guard",
}

# These words start the heading of a type, which tells it from a function whose name differs only in case.
TYPE_WORDS = {Kind.CLASS: "class", Kind.STRUCT: "struct", Kind.ENUM: "enum", Kind.CONCEPT: "concept"}
TABLE_ROWS = (Kind.FIELD, Kind.ENUMERATOR)

MENTION = re.compile(
    r"""(?P<code>`[^`]+`)
      | (?P<page>\bdocs/[\w/]+\.md\b)
      | (?P<header>\b[\w/]+\.hpp\b)
      | (?P<type>(?<=[^.]\ )[A-Z][A-Za-z0-9]+\b)  # A capital that starts no sentence.""",
    re.VERBOSE,
)
SPECIAL_CHARACTER = re.compile(r"[\\`*<>\[\]|&~$]|(?<=\])\(|(?<!\w)_|_(?!\w)")
BLOCK_MARKER = re.compile(r"^(\d*)([-+.)#](?= |$))")
CODE_INDENT = "    "


@dataclass
class Section:
    """What stands under one heading: the overloads of one name, and the operators that share their comments."""

    declarations: list[Declaration]

    @property
    def first(self) -> Declaration:
        return self.declarations[0]


def page_of(header_path: str) -> str:
    return header_path.removesuffix(".hpp") + ".md"


def as_users_write(*names: str) -> str:
    return re.sub(r"^tapeflow::", "tf::", "::".join(names))


def qualified_name(declaration: Declaration) -> str:
    return as_users_write(*declaration.scope, declaration.name)


def heading_of(declaration: Declaration) -> str:
    return f"{TYPE_WORDS.get(declaration.kind, '')} `{qualified_name(declaration)}`".lstrip()


def anchor_of(declaration: Declaration) -> str:
    """As GitHub makes it from the heading."""
    return re.sub(r"[^\w -]", "", heading_of(declaration).lower()).replace(" ", "-")


def has_own_anchor(declaration: Declaration) -> bool:
    """The anchors of operators lose their symbols, and a constructor is found through its class."""
    is_constructor = declaration.scope[-1:] == (declaration.name,)
    return not is_constructor and declaration.kind not in (*TABLE_ROWS, Kind.OPERATOR, Kind.SPECIAL_MEMBER)


def words_in(declarations: Iterable[Declaration]) -> set[str]:
    """The words that the declarations and their members use, apart from their own names."""
    texts = [item.text.replace(item.name, "", 1) for item in with_members(list(declarations))]
    return set(re.findall(r"\w+", " ".join(texts)))


def sections_of(declarations: list[Declaration]) -> list[Section]:
    sections: dict[str, Section] = {}
    key = ""
    for declaration in declarations:
        if not declaration.shares_comment:
            key = qualified_name(declaration)
        sections.setdefault(key, Section([])).declarations.append(declaration)
    return list(sections.values())


def with_options_last(sections: list[Section]) -> list[Section]:
    """C++ declares options before the function that takes them, but a reader wants the function first."""
    ordered: list[Section] = []
    waiting: list[Section] = []
    for section in sections:
        if section.first.name.endswith("Options"):
            waiting.append(section)
            continue
        used = words_in(section.declarations)
        ordered += [section, *(options for options in waiting if options.first.name in used)]
        waiting = [options for options in waiting if options.first.name not in used]
    return ordered + waiting


def escaped(text: str) -> str:
    return SPECIAL_CHARACTER.sub(lambda match: "\\" + match.group(), text)


def code_block(lines: Iterable[str]) -> str:
    """The manual's test would run a block that is marked `cpp`."""
    return "\n".join(["```c++", *lines, "```"])


def table(titles: list[str], rows: list[list[str]]) -> str:
    """A bar ends a cell even inside backticks, unless it is escaped."""
    lines = ["| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in row) + " |" for row in [titles, *rows]]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]])


def notice(source: str) -> str:
    return f"<!-- `{COMMAND}` writes this page from {source}. Do not edit it here. -->"


@dataclass
class Target:
    """A heading that can be linked to."""

    header: Header
    declaration: Declaration


class Library:
    """All public headers, and where each name is described. Overloads may lie in several headers."""

    def __init__(self, headers: list[Header]) -> None:
        self.headers = {header.path: header for header in headers}
        self.targets: dict[str, list[Target]] = {}
        for header in headers:
            named = {qualified_name(item): item for item in with_members(header.declarations) if has_own_anchor(item)}
            for name, declaration in named.items():
                self.targets.setdefault(name, []).append(Target(header, declaration))

    def look_up(self, name: str, scope: tuple[str, ...]) -> Target | None:
        """What `name` stands for in `scope`, if that is one place. A type or a qualified name may lie in any scope."""
        candidates = [as_users_write(*scope[:depth], name) for depth in range(len(scope), -1, -1)]
        found = next((self.targets[candidate] for candidate in candidates if candidate in self.targets), [])
        if not found and ("::" in name or name[0].isupper()):
            found = [target for full in self.targets if full.endswith("::" + name) for target in self.targets[full]]
        return found[0] if len(found) == 1 else None

    def included_by(self, path: str) -> set[str]:
        includes = self.headers[path].includes if path in self.headers else []
        return {path}.union(*map(self.included_by, includes))


class Page:
    """Makes the Markdown of one page, whose links are relative to its path."""

    def __init__(self, library: Library, path: str) -> None:
        self.library = library
        self.path = path
        self.local_names: set[str] = set()  # Parameters and fields, which hide functions of the same names.

    def relative(self, path_from_root: str) -> str:
        return posixpath.relpath(path_from_root, posixpath.dirname(f"{FOLDER}/{self.path}"))

    def link_to_page(self, text: str, page: str) -> str:
        return f"[{text}]({self.relative(f'{FOLDER}/{page}')})"

    def link_to_name(self, text: str, target: Target) -> str:
        page = page_of(target.header.path)
        place = "" if page == self.path else self.relative(f"{FOLDER}/{page}")
        return f"[{text}]({place}#{anchor_of(target.declaration)})"

    def inline(self, text: str, about: Declaration | None = None) -> str:
        """A paragraph of the comment `about` a declaration. The first mention of a page or a name becomes a link."""
        pieces = []
        seen = set()
        done = 0
        for match in MENTION.finditer(text):
            mention = match.group()
            link = None if mention in seen else self.link_for(match, about)
            pieces += [escaped(text[done : match.start()]), link or mention]
            seen.add(mention)
            done = match.end()
        return BLOCK_MARKER.sub(r"\1\\\2", "".join(pieces) + escaped(text[done:]))

    def link_for(self, match: re.Match[str], about: Declaration | None) -> str | None:
        mention = match.group()
        if match["page"]:
            return f"[{mention.removeprefix('docs/')}]({self.relative(mention)})"
        if match["header"]:
            return self.link_to_page(mention, page_of(mention)) if mention in self.library.headers else None

        name = mention.strip("`")
        scope = (*about.scope, about.name) if about else ("tapeflow",)
        target = None if name in self.local_names or name in scope else self.library.look_up(name, scope)
        return self.link_to_name(mention, target) if target else None

    def blocks(self, comment: list[str], about: Declaration | None = None) -> list[str]:
        """The paragraphs of a comment. Indented lines are code."""
        blocks = []
        for has_text, group in itertools.groupby(comment, key=bool):
            lines = list(group)
            if has_text and lines[0].startswith(CODE_INDENT):
                blocks.append(code_block(line.removeprefix(CODE_INDENT) for line in lines))
            elif has_text:
                blocks.append(self.inline(" ".join(lines), about))
        return blocks


class HeaderPage(Page):
    def __init__(self, library: Library, header: Header) -> None:
        super().__init__(library, page_of(header.path))
        self.header = header
        self.words = words_in(header.declarations)
        rows = {item.name for item in with_members(header.declarations) if item.kind in TABLE_ROWS}
        self.local_names = rows | {word for word in self.words if word.islower()}

    def text(self) -> str:
        path = self.header.path
        sections = with_options_last(sections_of(self.header.declarations))
        blocks = [notice(file_name(path)), f"# {path}", *self.blocks(self.header.comment), *self.overview(sections)]
        for section in sections:
            blocks += self.section(section, level=2)
        return "\n\n".join(blocks) + "\n"

    def overview(self, sections: list[Section]) -> list[str]:
        path = self.header.path
        include = UMBRELLA if path in self.library.included_by(UMBRELLA) else path
        source = f"[Source]({self.relative(file_name(path))})"
        blocks = [f"`#include <tapeflow/{include}>` · {source} · {self.link_to_page('Index', INDEX)}"]

        named = [section.first for section in sections if has_own_anchor(section.first)]
        if len(named) > 2:
            links = [self.link_to_name(f"`{item.name}`", Target(self.header, item)) for item in named]
            blocks.append("On this page: " + ", ".join(links) + ".")

        types = {word: self.library.look_up(word, ("tapeflow",)) for word in sorted(self.words) if word[0].isupper()}
        links = [
            self.link_to_name(f"`{word}`", target)
            for word, target in types.items()
            if target and target.header is not self.header
        ]
        if links:
            blocks.append("Types from other pages: " + ", ".join(links) + ".")
        return blocks

    def section(self, section: Section, level: int) -> list[str]:
        first = section.first
        others = dict.fromkeys(f"`{item.name}`" for item in section.declarations if item.name != first.name)
        blocks = ["#" * level + " " + ", ".join([heading_of(first), *others])]

        groups: list[list[Declaration]] = []
        for declaration in section.declarations:
            if not declaration.shares_comment:
                groups.append([])
            groups[-1].append(declaration)
        for group in groups:
            access = ["protected:"] if group[0].is_protected else []
            has_only_a_name = group[0].text == f"{TYPE_WORDS.get(first.kind)} {first.name}"
            if not has_only_a_name:
                blocks.append(code_block(access + [declaration.text for declaration in group]))
            blocks += self.blocks(group[0].comment, group[0])

        members = [member for declaration in section.declarations for member in declaration.members]
        if rows := [member for member in members if member.kind in TABLE_ROWS]:
            blocks.append(self.table_of(rows))
        for inner in sections_of([member for member in members if member.kind not in TABLE_ROWS]):
            blocks += self.section(inner, level + 1)
        return blocks

    def table_of(self, members: list[Declaration]) -> str:
        """The fields of a struct, or the values of an enum. A column that would be empty is left out."""
        columns = {
            "Field" if members[0].kind == Kind.FIELD else "Value": [member.name for member in members],
            "Type": [member.type for member in members],
            "Default": [member.default for member in members],
        }
        shown = {title: [cell and f"`{cell}`" for cell in cells] for title, cells in columns.items() if any(cells)}
        shown["Meaning"] = [self.inline(" ".join(filter(None, member.comment)), member) for member in members]
        return table(list(shown), [list(row) for row in zip(*shown.values(), strict=True)])


class IndexPage(Page):
    def text(self) -> str:
        blocks = [notice("the public headers"), "# API reference", INTRODUCTION]
        for topic in TOPICS:
            if headers := [header for header in self.library.headers.values() if topic_of(header) == topic]:
                blocks += [f"## {topic}", table(["Header", "Contents"], [self.row(header) for header in headers])]
        blocks += ["## Index of names", "A name's namespace or class follows it, unless that is `tf` itself."]
        return "\n\n".join(blocks + self.names()) + "\n"

    def row(self, header: Header) -> list[str]:
        first_sentence = re.split(r"(?<=[^.]\.) ", " ".join(header.comment), maxsplit=1)[0]
        return [self.link_to_page(header.path, page_of(header.path)), self.inline(first_sentence)]

    def names(self) -> list[str]:
        """A paragraph for each letter."""
        entries = []
        for name, targets in self.library.targets.items():
            scope = name.rpartition("::")[0].removeprefix("tf").removeprefix("::")
            for target in targets:
                short_name = target.declaration.name
                link = self.link_to_name(f"`{short_name}`", target)
                where = scope if len(targets) == 1 else f"{scope} in {target.header.path}".lstrip()
                entries.append((short_name.lower(), scope, f"{link} ({where})" if where else link))
        letters = itertools.groupby(sorted(entries), key=lambda entry: entry[0][0].upper())
        return [f"**{letter}**\n" + ",\n".join(link for _, _, link in group) for letter, group in letters]


def topic_of(header: Header) -> str:
    for topic, patterns in TOPICS.items():
        if any(fnmatch(header.path, pattern + ".hpp") for pattern in patterns.split()):
            return topic
    return OPERATIONS


def make_pages(headers: list[Header]) -> dict[str, str]:
    """The text of each page, by its path from FOLDER."""
    library = Library(headers)
    pages = {page_of(header.path): HeaderPage(library, header).text() for header in headers}
    return pages | {INDEX: IndexPage(library, INDEX).text()}
