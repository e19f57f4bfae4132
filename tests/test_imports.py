"""The package's files depend on each other in one direction only."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import gradfit

SOURCE = Path(gradfit.__file__).parent


def module_name(path):
    parts = path.relative_to(SOURCE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


TREES = {module_name(path): ast.parse(path.read_text("utf-8")) for path in SOURCE.rglob("*.py")}


def imported_by(tree):
    """The package's modules that a file imports anywhere: at its top, in a function, or for types alone."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                found.add(submodule if submodule in TREES else node.module)
    return found & TREES.keys()


def test_no_files_import_each_other_in_a_circle():
    graph = {name: imported_by(tree) for name, tree in TREES.items()}
    assert "gradfit.inputs.cluster" in graph["gradfit.inputs.lookup"]  # imported inside a function
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def test_no_file_hides_an_import_of_the_package_in_a_string():
    for name, tree in TREES.items():
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        by_name = [call for call in calls if ast.unparse(call.func).endswith(("import_module", "__import__"))]
        assert name == "gradfit" or not [call for call in by_name if "gradfit" in ast.unparse(call)], name


def test_the_public_names_come_from_modules_that_the_package_declares():
    declared = imported_by(TREES["gradfit"])
    for name in gradfit.__all__:
        value = getattr(gradfit, name)
        assert getattr(value, "__module__", value.__name__).startswith(tuple(declared))
