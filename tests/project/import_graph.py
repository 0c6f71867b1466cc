"""Reads which source file imports which, and lists what breaks the rules of the layout.

Imports inside functions count, and so do calls of `import_module` and `lazy_import`. The top-level
folders install as one package: `api/` is `fencepost`, and `core/` is `fencepost.core`.
"""

import ast
import functools
import graphlib
import importlib.util
from collections import Counter
from pathlib import PurePosixPath
from typing import NamedTuple

LAYERS = [
    ["core"],
    ["dialects", "language"],
    ["frontend"],
    ["passes"],
    ["lowering"],
    ["compiler"],
    ["runtime"],
    ["api"],
]
"""From the bottom up. A folder imports only from itself and from the rows before its own."""
HEIGHT = {folder: height for height, row in enumerate(LAYERS) for folder in row}
MOST_FILES = 15
"""In one folder, not counting `__init__.py` or subfolders."""
_IMPORTERS = ("import_module", "lazy_import", "__import__")
COMPUTED = "<computed>"


class Import(NamedTuple):
    name: str
    """Absolute and dotted. It may end in a name inside a module, or be `COMPUTED`."""
    at_run_time: bool


def module_of(path):
    parts = PurePosixPath(path).with_suffix("").parts
    return ".".join(("fencepost", *parts[parts[0] == "api" :])).removesuffix(".__init__")


@functools.cache
def imports_in(path, source):
    package = module_of(PurePosixPath(path).with_name("__init__.py"))
    tree = ast.parse(source)
    importers = {*_IMPORTERS}
    for node in ast.walk(tree):
        if isinstance(node, ast.alias) and node.name in _IMPORTERS and node.asname:
            importers.add(node.asname)

    def names(node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            return [f"{base}.{alias.name}" for alias in node.names]
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in importers:
            given = [*node.args, *(keyword.value for keyword in node.keywords)]
            if not isinstance(given[0], ast.Constant):
                return [COMPUTED]
            anchor = (
                given[1].value if isinstance(given[-1], ast.Constant) and given[1:] else package
            )
            return [importlib.util.resolve_name(given[0].value, anchor)]
        return []

    def visit(node, at_run_time):
        yield from (Import(name, at_run_time) for name in names(node))
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for child in ast.iter_child_nodes(node):
            yield from visit(child, at_run_time and not (is_for_types and child in node.body))

    return list(visit(tree, True))


def faults(sources, computed):
    """One message for each broken rule. `sources` has the text of each file by its path.

    `computed` has, for each file that may import a computed name, our modules that it can reach so.
    """
    paths = {module_of(path): path for path in sources}

    def file_of(name):
        while name and name not in paths:
            name = name.rpartition(".")[0]
        return paths.get(name)

    found, graph = [], {path: set() for path in sources}
    for path, source in sources.items():
        imports = imports_in(path, source) + [Import(name, True) for name in computed.get(path, ())]
        for name, at_run_time in imports:
            if name == COMPUTED and path not in computed:
                found.append(f"{path} imports a computed name")
            elif (other := file_of(name)) not in (None, path):
                home, there = (each.partition("/")[0] for each in (path, other))
                if home != there and HEIGHT[there] >= HEIGHT[home]:
                    found.append(f"{path} imports {other}, which is not in a lower layer")
                if at_run_time:
                    graph[path].add(other)
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        found.append(f"these files import each other in a ring: {', '.join(error.args[1][::-1])}")
    loose = Counter(str(PurePosixPath(p).parent) for p in sources if not p.endswith("__init__.py"))
    found += [f"{folder} has {n} files" for folder, n in loose.items() if n > MOST_FILES]
    return found
