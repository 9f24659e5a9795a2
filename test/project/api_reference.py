"""Keeps docs/reference/api/ equal to what the public headers say. Run as a program, it rewrites the pages."""

import sys
from pathlib import Path

from project.api_pages import COMMAND, FOLDER, make_pages
from project.cpp_tokens import HeaderError
from project.header_reader import Header, missing_comments, read_header
from support.harness import ROOT


def read_public_headers(root: Path) -> list[Header]:
    folder = root / "include/tapeflow"
    paths = sorted(path.relative_to(folder) for path in folder.rglob("*.hpp"))
    public = [path for path in paths if "detail" not in path.parts]
    return [read_header(path.as_posix(), (folder / path).read_text(encoding="utf-8")) for path in public]


def read_pages(root: Path) -> dict[str, str]:
    folder = root / FOLDER
    return {path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8") for path in folder.rglob("*.md")}


def comment_faults(root: Path) -> list[str]:
    return [fault for header in read_public_headers(root) for fault in missing_comments(header)]


def page_faults(root: Path) -> list[str]:
    wanted, found = make_pages(read_public_headers(root)), read_pages(root)
    faults = []
    for page in sorted(wanted.keys() | found.keys()):
        if wanted.get(page) != found.get(page):
            state = "missing" if page not in found else "left over" if page not in wanted else "stale"
            faults.append(f"{FOLDER}/{page} is {state}; run `{COMMAND}`")
    return faults


def write_pages(root: Path) -> None:
    wanted = make_pages(read_public_headers(root))
    for page in read_pages(root).keys() - wanted.keys():
        (root / FOLDER / page).unlink()
    for page, text in wanted.items():
        path = root / FOLDER / page
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    try:
        write_pages(ROOT)
    except HeaderError as error:
        sys.exit(str(error))
    sys.exit("\n".join(comment_faults(ROOT)) or None)
