"""The kinds of command-line values that both comparisons take."""

import argparse
import re

from peers.results import MODES


def positive(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def mode_names(text: str) -> list[str]:
    if not set(text.split(",")) <= set(MODES):
        raise argparse.ArgumentTypeError(f"{text!r} is not eager, traced or eager,traced")
    return text.split(",")
