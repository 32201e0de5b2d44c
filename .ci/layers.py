"""Checks the shape of the Rust code, and exits with 1 if any of these fails.

- The modules of a crate do not import each other in a circle.
- Where `lib.rs` lists its modules in a table, each imports only those listed below it.
- No stored table's prefix begins another's, since a scan of one would then read the other.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import permutations
from pathlib import Path

ROOTS = ["agents", "recipes", "runtime", "storage"]
# A path, or the tree of a `use`, from a word that starts inside this crate.
LOCAL_PATH = re.compile(r"(?<![\w:$])(?:crate|super)::(?:\w+::)*(?:\w+|\{[^;]*\}(?=;))")
TABLE = re.compile(r'Table::(?:shared|single_writer)\(\s*b"([^"]*)"')

Imports = dict[str, set[str]]


def source(file: Path) -> str:
    """The file's code, without its comments or its unit tests."""
    text = re.sub(r"^#\[cfg\(test\)\]\nmod \w+ \{.*", "", file.read_text(), flags=re.M | re.S)
    return re.sub(r"^\s*//.*", "", text, flags=re.M)


def expand(tree: str) -> Iterator[list[str]]:
    """Each path in a tree: `a::{b, c::d}` gives `[a, b]` and `[a, c, d]`."""
    groups: list[list[str]] = [[]]
    path: list[str] = []
    for token in re.findall(r"\w+|[{},]", tree + ","):
        if token == "{":
            groups.append(groups[-1] + path)
        elif token in "},":
            if path:
                yield groups[-1] + path
            if token == "}":
                groups.pop()
        path = [] if token in "{}," else [*path, token]


def from_the_root(module: list[str], path: list[str]) -> list[str]:
    """Where a path that is written in `module` leads."""
    if path[0] == "crate":
        return path[1:]
    if path[0] == "super":
        return from_the_root(module[:-1], path[1:])
    return module + path


def imports_of(src: Path) -> Imports:
    """For each top-level module, the others that it names."""
    files = {
        file: [part for part in file.relative_to(src).with_suffix("").parts if part != "mod"]
        for file in src.rglob("*.rs")
        if file.stem not in ("lib", "main", "tests")
    }
    imports: Imports = {module[0]: set() for module in files.values()}
    homes = {name: name for name in imports}
    for tree in re.findall(r"\buse ([^;]+);", source(src / "lib.rs")):
        for path in expand(tree):
            first = next(part for part in path if part not in ("self", "crate"))
            if first in imports:
                homes.setdefault(path[-1], first)
    for file, module in files.items():
        for tree in LOCAL_PATH.findall(source(file)):
            for path in expand(tree):
                for name in from_the_root(module, path)[:1]:
                    if homes.get(name, module[0]) != module[0]:
                        imports[module[0]].add(homes[name])
    return imports


def import_faults(src: Path) -> Iterator[str]:
    imports = imports_of(src)
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as circle:
        yield f"{src}: these import each other: {' -> '.join(reversed(circle.args[1]))}"

    rows = re.findall(r"^//! \| (.*?) \|", (src / "lib.rs").read_text(), re.M)
    listed = [name for row in rows for name in re.findall(r"`(\w+)`", row) if name in imports]
    if not listed:
        return
    for module in sorted(imports.keys() - listed):
        yield f"{src}: {module} has no place; add it to the table in lib.rs"
    for place, module in enumerate(listed):
        for above in sorted(imports[module].intersection(listed[:place])):
            yield f"{src}: {module} imports {above}, which lib.rs lists above it"


def prefix_faults(crates: list[Path]) -> Iterator[str]:
    files = [file for src in crates for file in src.rglob("*.rs")]
    tables = [(prefix, file) for file in files for prefix in TABLE.findall(source(file))]
    for (short, first), (long, second) in permutations(tables, 2):
        if long.startswith(short):
            yield f"{second}: the prefix {long} begins with {short}, which {first} has"


def main() -> None:
    crates = sorted(lib.parent for root in ROOTS for lib in Path(root).rglob("src/lib.rs"))
    if not crates:
        sys.exit("no crates here; run this from the top of the project")
    faults = [fault for src in crates for fault in import_faults(src)]
    faults += prefix_faults(crates)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
