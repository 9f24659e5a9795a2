"""The kinds of command-line values that the comparisons take."""

import argparse
import re
from collections.abc import Callable


def positive(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def mode_names(known: list[str]) -> Callable[[str], list[str]]:
    """Makes the parser of a list of these modes, with commas between them."""

    def parse(text: str) -> list[str]:
        names = text.split(",")
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return names

    return parse
