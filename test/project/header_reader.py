"""Reads the public declarations of a header, with their comments.

It knows only the C++ that the public headers use. Anything else is a HeaderError, so that no declaration can be missed.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from .cpp_tokens import Cursor, Token

SPECIFIERS = {"constexpr", "explicit", "friend", "inline", "static", "virtual"}
ACCESS = ("public", "protected", "private")
HARMLESS_DIRECTIVE = re.compile(r"#(include|pragma|if|ifdef|ifndef|else|endif)\b")
INCLUDED_HEADER = re.compile(r'^#include "tapeflow/(.*)"', re.MULTILINE)


class Kind(Enum):
    CLASS = auto()
    STRUCT = auto()
    ENUM = auto()
    ENUMERATOR = auto()
    FUNCTION = auto()
    OPERATOR = auto()
    SPECIAL_MEMBER = auto()  # A destructor, or what copies or moves an object.
    ALIAS = auto()
    CONCEPT = auto()
    CONSTANT = auto()
    FIELD = auto()


@dataclass
class Declaration:
    kind: Kind
    name: str
    text: str = ""  # Without a body or a constructor's initialisers.
    scope: tuple[str, ...] = ()  # The namespaces and classes around it.
    line: int = 0
    comment: list[str] = field(default_factory=list)
    shares_comment: bool = False  # Whether the comment of the declaration before it covers it.
    is_protected: bool = False
    is_override: bool = False
    members: list["Declaration"] = field(default_factory=list)
    type: str = ""  # Of a field.
    default: str = ""  # Of a field.


@dataclass
class Header:
    path: str  # From include/tapeflow/.
    comment: list[str]
    includes: list[str]
    declarations: list[Declaration]


def with_members(declarations: list[Declaration]) -> Iterator[Declaration]:
    for declaration in declarations:
        yield declaration
        yield from with_members(declaration.members)


def may_share_comment(earlier: Declaration, later: Declaration) -> bool:
    """Overloads may share a comment, and so may a run of operators or of special members. Other names may not."""
    if later.kind in (Kind.OPERATOR, Kind.SPECIAL_MEMBER):
        return earlier.kind == later.kind
    return earlier.name == later.name


class Reader:
    """Each `read_` method starts at the cursor. One that returns None has passed something that is not public API."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor

    def read_scope(self, scope: tuple[str, ...], access: str | None = None) -> list[Declaration]:
        """Reads up to a closing brace or the end of the file. `access` is None in a namespace."""
        cursor = self.cursor
        declarations: list[Declaration] = []
        above = None  # The declaration on the lines directly above.
        while not cursor.at("}", ""):
            if cursor.follows_blank_line():
                above = None
            if access and cursor.at(*ACCESS):
                self.refuse_comment()
                access = cursor.take().text
                cursor.expect(":")
            elif access == "private":
                self.skip_private_token()
            elif cursor.next.kind == "directive":
                self.refuse_comment()
                if not HARMLESS_DIRECTIVE.match(cursor.next.text):
                    raise cursor.error("the reference cannot describe this directive")
                cursor.take()
            elif cursor.at("namespace"):
                declarations += self.read_namespace(scope)
            elif declaration := self.read_declaration(scope, in_class=access is not None):
                declaration.is_protected = access == "protected"
                if not declaration.comment and above is not None:
                    declaration.shares_comment = may_share_comment(above, declaration)
                is_described = declaration.comment or declaration.shares_comment
                if is_described or not (declaration.is_override or declaration.kind == Kind.SPECIAL_MEMBER):
                    declarations.append(declaration)
                    above = declaration
        self.refuse_comment()
        return declarations

    def refuse_comment(self) -> None:
        if self.cursor.next.comment_above:
            raise self.cursor.error("the /// comment above belongs to no public declaration")

    def skip_private_token(self) -> None:
        """A friend function that is defined in a class is public, wherever it stands."""
        cursor = self.cursor
        if cursor.at("friend"):
            cursor.skip_to(";", "{", "default")
            if not cursor.at(";"):
                raise cursor.error("define this friend in the public part of the class")
        if cursor.at(*"([{"):
            cursor.skip()
        else:
            cursor.take()

    def read_namespace(self, scope: tuple[str, ...]) -> list[Declaration]:
        cursor = self.cursor
        self.refuse_comment()
        cursor.expect("namespace")
        names = cursor.take_name().split("::")
        if "detail" in names and cursor.at("{"):
            cursor.skip()
            return []
        cursor.expect("{")
        declarations = self.read_scope((*scope, *names))
        cursor.expect("}")
        return declarations

    def read_declaration(self, scope: tuple[str, ...], in_class: bool) -> Declaration | None:
        cursor = self.cursor
        opening = cursor.next
        template_head = self.take_template_head()
        first = cursor.next
        declaration = None
        if cursor.at("class", "struct"):
            declaration = self.read_class(first, scope)
        elif cursor.at("enum"):
            declaration = self.read_enum(first, scope)
        elif cursor.at("using", "concept"):
            declaration = self.read_alias_or_concept(first, scope)
        elif cursor.at("static_assert") or self.at_friend_class():
            cursor.skip_to(";")
            cursor.take()
        elif cursor.at("typedef", "union", "extern"):
            raise cursor.error(f"the reference cannot describe '{cursor.next.text}'")
        else:
            declaration = self.read_function_or_variable(first, scope[-1] if in_class else None)

        if declaration is None:
            if opening.comment_above:
                raise cursor.error("the /// comment above belongs to no public declaration", opening.line)
            return None
        declaration.text = template_head + declaration.text
        declaration.scope = (*scope, *declaration.scope)
        declaration.line = opening.line
        declaration.comment = opening.comment_above + cursor.previous.comment_after
        return declaration

    def at_friend_class(self) -> bool:
        cursor = self.cursor
        return cursor.at("friend") and cursor.tokens[cursor.position + 1].text in ("class", "struct")

    def take_template_head(self) -> str:
        """Its text, without any `requires` clause. Those guide overload resolution, and tell a user little."""
        cursor = self.cursor
        keyword = cursor.next
        if not cursor.take_if("template"):
            return ""
        if not cursor.at("<"):
            raise cursor.error("the reference cannot describe an explicit instantiation")
        cursor.skip()
        head = cursor.text_from(keyword) + "\n"
        if cursor.take_if("requires"):
            # clang-format starts a new line after the clause, and breaks the clause only after an operator.
            while cursor.next.line == cursor.previous.line or cursor.previous.text in ("&&", "||"):
                cursor.skip()
        return head

    def read_class(self, first: Token, scope: tuple[str, ...]) -> Declaration | None:
        cursor = self.cursor
        kind = Kind.CLASS if cursor.take().text == "class" else Kind.STRUCT
        if cursor.at("["):
            cursor.skip()
        *outer, name = cursor.take_name().split("::")
        if cursor.take_if(";"):
            return None
        cursor.take_if("final")
        if cursor.at(":"):
            cursor.skip_to("{")
        text = cursor.text_from(first)
        cursor.expect("{")
        members = self.read_scope((*scope, *outer, name), "private" if kind == Kind.CLASS else "public")
        cursor.expect("}")
        cursor.expect(";")
        return Declaration(kind, name, text, tuple(outer), members=members)

    def read_enum(self, first: Token, scope: tuple[str, ...]) -> Declaration | None:
        cursor = self.cursor
        cursor.expect("enum")
        cursor.expect("class")
        name = cursor.take_name()
        if cursor.take_if(":"):
            cursor.take_name()
        if cursor.take_if(";"):
            return None
        enum = Declaration(Kind.ENUM, name, cursor.text_from(first))
        cursor.expect("{")
        while not cursor.take_if("}"):
            word = cursor.next
            cursor.take_name()
            cursor.skip_to(",", "}")
            cursor.take_if(",")
            comment = word.comment_above + cursor.previous.comment_after
            enum.members.append(Declaration(Kind.ENUMERATOR, word.text, word.text, (*scope, name), word.line, comment))
        cursor.expect(";")
        return enum

    def read_alias_or_concept(self, first: Token, scope: tuple[str, ...]) -> Declaration:
        cursor = self.cursor
        kind = Kind.ALIAS if cursor.take().text == "using" else Kind.CONCEPT
        *outer, name = cursor.take_name().split("::")
        if cursor.at("="):
            cursor.skip_to(";")
        cursor.expect(";")
        inherits_constructors = outer[-1:] == [name]
        if inherits_constructors:
            return Declaration(Kind.FUNCTION, scope[-1], cursor.text_from(first))
        return Declaration(kind, name, cursor.text_from(first))

    def read_function_or_variable(self, first: Token, class_name: str | None) -> Declaration | None:
        cursor = self.cursor
        specifiers = set()
        while cursor.at("[", *SPECIFIERS):
            specifiers.add(cursor.next.text)
            cursor.skip()
            if cursor.previous.text == "explicit" and cursor.at("("):
                cursor.skip()

        start = cursor.position
        while not cursor.at("operator", "(", "=", "{", ";", ",", "[", ":"):
            if cursor.take_if("decltype") or not cursor.at("struct", "class"):
                cursor.skip()
            else:
                raise cursor.error("declare the type by itself")
        if cursor.at("operator"):
            return self.read_function(first, self.take_operator_name(), class_name)

        *before, name = cursor.tokens[start : cursor.position] or [cursor.next]
        if name.kind != "word" or (not before and name.text != class_name):
            raise cursor.error("cannot tell what this declares")
        declaration: Declaration | None
        if cursor.at("("):
            is_destructor = bool(before) and before[-1].text == "~"
            declaration = self.read_function(first, "~" * is_destructor + name.text, class_name)
        else:
            is_field = class_name is not None and "static" not in specifiers
            declaration = self.read_variable(first, name, Kind.FIELD if is_field else Kind.CONSTANT)
        defines_earlier_member = bool(before) and before[-1].text == "::"
        return None if defines_earlier_member else declaration

    def take_operator_name(self) -> str:
        cursor = self.cursor
        keyword = cursor.take()
        if cursor.at("("):
            cursor.skip()
        while not cursor.at("("):
            cursor.take()
        return cursor.text_from(keyword)

    def read_function(self, first: Token, name: str, class_name: str | None) -> Declaration | None:
        cursor = self.cursor
        opening = cursor.next
        cursor.skip()
        parameters = cursor.text_from(opening)
        while cursor.take_if("const", "&", "&&", "noexcept"):
            pass
        is_override = cursor.take_if("override", "final")
        is_pure = cursor.take_if("=") and cursor.take_if("0")
        text = cursor.text_from(first).removesuffix("=").rstrip() + ";"

        is_deleted = cursor.at("delete")
        if is_pure or cursor.take_if("default", "delete") or cursor.at(";"):
            cursor.expect(";")
        else:
            self.skip_body()
        if is_deleted:
            return None

        copies_or_moves = re.fullmatch(rf"\((const {class_name}&|{class_name}&&)( \w+)?\)", parameters)
        if name.startswith("~") or (copies_or_moves and name in (class_name, "operator=")):
            kind = Kind.SPECIAL_MEMBER
        else:
            kind = Kind.OPERATOR if re.match(r"operator\b", name) else Kind.FUNCTION
        return Declaration(kind, name, text, is_override=is_override)

    def skip_body(self) -> None:
        """With a constructor's initialisers before it."""
        cursor = self.cursor
        while cursor.take_if(":", ","):
            cursor.take_name()
            cursor.skip()
        if not cursor.at("{"):
            raise cursor.error(f"expected the end of a function, found '{cursor.next.text}'")
        cursor.skip()

    def read_variable(self, first: Token, name: Token, kind: Kind) -> Declaration:
        cursor = self.cursor
        without_value = cursor.text_from(first)
        value = ""
        if cursor.take_if("=") or cursor.at("{"):
            start = cursor.next
            cursor.skip_to(";", ",")
            value = " ".join(cursor.text_from(start).split())
        cursor.expect(";")
        text = without_value + ";" if "detail::" in value else cursor.text_from(first)
        return Declaration(kind, name.text, text, type=without_value.removesuffix(name.text).strip(), default=value)


def file_name(path: str) -> str:
    return f"include/tapeflow/{path}"


def read_header(path: str, source: str) -> Header:
    cursor = Cursor(file_name(path), source)
    declarations = Reader(cursor).read_scope(())
    if cursor.at("}"):
        raise cursor.error("unexpected '}'")
    opening = itertools.takewhile(lambda line: line.startswith("//"), source.splitlines())
    comment = [line.removeprefix("//").removeprefix(" ") for line in opening]
    return Header(path, comment, INCLUDED_HEADER.findall(source), declarations)


def missing_comments(header: Header) -> list[str]:
    """A message for the header if it lacks an opening comment, and for each declaration that lacks a comment."""
    faults = [] if header.comment else [f"{file_name(header.path)}:1: the header has no opening comment"]
    for declaration in with_members(header.declarations):
        if not any(declaration.comment) and not declaration.shares_comment:
            faults.append(f"{file_name(header.path)}:{declaration.line}: {declaration.name} has no /// comment")
    return faults
