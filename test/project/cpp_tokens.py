"""Cuts a C++ header into tokens, and steps through them. The header must have been formatted by clang-format."""

import re
import textwrap
from dataclasses import dataclass, field

TOKEN = re.compile(
    r"""(?P<space>\s+)
      | (?P<trailing_comment>///<.*)
      | (?P<comment>///.*)
      | (?P<plain_comment>//.*|/\*(?s:.*?)\*/)
      | (?P<directive>\#.*)
      | (?P<literal>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\d[\w.']*)
      | (?P<word>\w+)
      | (?P<symbol>::|->|&&|\|\||<<|<=|\.\.\.|[^\s"'\\])""",
    re.VERBOSE,
)
CLOSING = {"(": ")", "[": "]", "{": "}"}


class HeaderError(Exception):
    """A construct that the reader does not understand. The message starts with its file and line."""


@dataclass
class Token:
    kind: str
    text: str
    line: int
    start: int
    comment_above: list[str] = field(default_factory=list)  # The `///` lines before the token.
    comment_after: list[str] = field(default_factory=list)  # The `///<` lines after it.

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Cursor:
    """A position among the tokens of a header. Comments are attached to tokens, and are not tokens themselves."""

    def __init__(self, file_name: str, source: str) -> None:
        self.file_name = file_name
        self.source = source
        self.tokens: list[Token] = []
        self.position = 0
        self._tokenize()

    def _tokenize(self) -> None:
        comment: list[str] = []
        offset, line = 0, 1
        while offset < len(self.source):
            match = TOKEN.match(self.source, offset)
            if match is None or match.lastgroup is None:
                raise self.error("cannot read this character", line)
            kind, text = match.lastgroup, match.group()
            if kind == "comment":
                comment.append(text.removeprefix("///").removeprefix(" "))
            elif kind == "trailing_comment":
                self.tokens[-1].comment_after.append(text.removeprefix("///<").strip())
            elif kind == "space" and comment and text.count("\n") > 1:
                raise self.error("a blank line separates this comment from its declaration", line)
            elif kind not in ("space", "plain_comment"):
                self.tokens.append(Token(kind, text, line, offset, comment))
                comment = []
            offset, line = match.end(), line + text.count("\n")
        self.tokens.append(Token("end", "", line, offset, comment))

    def error(self, message: str, line: int | None = None) -> HeaderError:
        return HeaderError(f"{self.file_name}:{line or self.next.line}: {message}")

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    @property
    def previous(self) -> Token:
        return self.tokens[self.position - 1]

    def at(self, *texts: str) -> bool:
        return self.next.text in texts

    def take(self) -> Token:
        if self.next.kind == "end":
            raise self.error("the file ends inside a declaration")
        self.position += 1
        return self.previous

    def take_if(self, *texts: str) -> bool:
        found = self.at(*texts)
        if found:
            self.take()
        return found

    def expect(self, text: str) -> None:
        if not self.take_if(text):
            raise self.error(f"expected '{text}', found '{self.next.text}'")

    def take_name(self) -> str:
        """A name that may be qualified, without any template arguments."""
        if self.next.kind != "word":
            raise self.error(f"expected a name, found '{self.next.text}'")
        name = self.take().text
        if self.at_template_arguments():
            self.skip()
        return f"{name}::{self.take_name()}" if self.take_if("::") else name

    def at_template_arguments(self) -> bool:
        """clang-format puts spaces around a comparison, and none between a template's name and its arguments."""
        return self.at("<") and (self.previous.end == self.next.start or self.previous.text == "template")

    def skip(self) -> None:
        """Passes one token, or a pair of brackets with all that they hold."""
        if self.at_template_arguments():
            self.take()
            self.skip_to(">")
            self.take()
        elif self.at(*CLOSING):
            self._skip_brackets()
        elif self.at(*CLOSING.values()):
            raise self.error(f"unexpected '{self.next.text}'")
        else:
            self.take()

    def _skip_brackets(self) -> None:
        closing = CLOSING[self.take().text]
        while not self.take_if(closing):
            if self.at(*CLOSING):
                self._skip_brackets()
            else:
                self.take()

    def skip_to(self, *texts: str) -> None:
        while not self.at(*texts):
            self.skip()

    def text_from(self, first: Token) -> str:
        """The source from `first` to the last token that was passed, without the indentation of `first`."""
        column = first.start - self.source.rfind("\n", 0, first.start) - 1
        text = self.source[first.start : self.previous.end]
        return textwrap.dedent(" " * column + text).strip()

    def follows_blank_line(self) -> bool:
        return self.source[self.previous.end : self.next.start].count("\n") > 1
