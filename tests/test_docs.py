"""The manual names nothing that does not exist."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pytest

from harness import BIN_DIR, DEADLINE, QFAAS, ROOT

UNTRACKED = {"target", "node_modules", "__pycache__"}
# Those of other programs, where the manual names them without their command.
FOREIGN_FLAGS = {"--force-conflicts", "--take-ownership", "--no-deps", "--workspace"}
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*\*?"
COMMAND_LINE = r'(?:^|[|(&;]) *(?:\$ |sudo |\w+=(?:"[^"]*"|\S*) +)*(qfaas(?:-handler)? [^|&;#)]*)'


def files(*endings: str) -> Iterator[Path]:
    for folder, folders, names in os.walk(ROOT):
        folders[:] = [name for name in folders if name not in UNTRACKED and not name.startswith(".")]
        yield from (Path(folder, name) for name in names if name.endswith(endings))


PAGES = sorted(files(".md"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def parts(page: Path) -> tuple[str, list[str]]:
    """Its prose, and each line of code: from blocks, and from between backticks."""
    pieces = re.split(r"^ *```.*$", page.read_text(), flags=re.MULTILINE)
    prose, blocks = "".join(pieces[::2]), "".join(pieces[1::2])
    return prose, [*blocks.replace("\\\n", " ").splitlines(), *re.findall(r"`([^`\n]+)`", prose)]


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", parts(page)[0], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> Iterator[tuple[Path, str]]:
    for link in re.findall(r"\]\(([^)\s]+)\)", parts(page)[0]):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@cache
def commands() -> dict[tuple[str, ...], set[str]]:
    """The flags of `qfaas-handler`, of `qfaas` and of each command below it, from their help."""
    found, waiting = {}, [(QFAAS.name,), ("qfaas-handler",)]
    for program, *words in waiting:
        line = [BIN_DIR / program, *words, "--help"]
        text = subprocess.run(line, capture_output=True, text=True, check=True, timeout=DEADLINE).stdout
        options = re.findall(r"^Usage: .*|^ {2,6}(?:-\w, )?--.*?(?=  |$)", text, re.MULTILINE)
        found[(program, *words)] = set(re.findall(FLAG, " ".join(options)))
        listed = text.partition("Commands:\n")[2].partition("\n\n")[0]
        below = re.findall(r"^  ([a-z][\w-]*)", listed, re.MULTILINE)
        waiting += [(program, *words, name) for name in below if name != "help"]
    return found


@cache
def variables() -> set[str]:
    """Those that the product or the test rigs spell out."""
    sources = [*files(".rs", ".py", ".ts", ".js", ".sh"), ROOT / "Makefile"]
    own = (path for path in sources if not path.name.startswith("test_"))
    return {name for path in own for name in re.findall(r"QFAAS_\w+", path.read_text())}


def lacking(names: list[str], known: set[str]) -> list[str]:
    """A name may end in `*`."""
    return [name for name in names if not any(re.fullmatch(name.replace("*", ".+"), it) for it in known)]


@each_page
def test_links_lead_somewhere(page: Path) -> None:
    broken = [(to, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))]
    assert broken == []


def test_some_link_leads_to_every_page() -> None:
    linked = {to for page in PAGES for to, _ in links(page) if to != page}
    assert set((ROOT / "docs").glob("*.md")) - linked == set()


@each_page
def test_flags_exist(page: Path) -> None:
    """In a command line of qfaas they must be that command's, and by themselves any command's."""
    every = FOREIGN_FLAGS.union(*commands().values())
    for code in parts(page)[1]:
        if code.startswith("-"):
            assert lacking(re.findall(FLAG, code), every) == [], code
        for line in re.findall(COMMAND_LINE, code):
            words = tuple(line.split())
            command = next(words[:count] for count in (3, 2, 1) if words[:count] in commands())
            has_more = any(other[:-1] == command for other in commands())
            assert not (has_more and re.fullmatch("[a-z]+", "".join(words[len(command) :][:1]))), code
            assert lacking(re.findall(FLAG, line), commands()[command]) == [], code


@each_page
def test_variables_exist(page: Path) -> None:
    assert lacking(re.findall(r"QFAAS_\w*\*?", page.read_text()), variables()) == []


@each_page
def test_make_targets_exist(page: Path) -> None:
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    named = [name for code in parts(page)[1] for name in re.findall(r"^(?:sudo )?make ([a-z-]+)", code)]
    assert lacking(named, targets) == []
