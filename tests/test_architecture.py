"""The import graph, lazy and function-level imports included."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import whobenefits

SOURCE_DIRECTORY = Path(whobenefits.__file__).parents[1]
PATHS = {
    ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path
    for path in (SOURCE_DIRECTORY / "whobenefits").rglob("*.py")
}


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in PATHS else node.module for name in names)


IMPORTS = {module: set(list_imports(path)) & PATHS.keys() for module, path in PATHS.items()}


def test_import_graph_has_no_cycle():
    assert sorted(TopologicalSorter(IMPORTS).static_order()) == sorted(PATHS)


def test_inference_imports_no_reader_and_no_wording():
    modules = [module for module in IMPORTS if module.startswith("whobenefits.inference.")]
    imported = set().union(*map(IMPORTS.get, modules))
    forbidden = ("whobenefits.io.", "whobenefits.messages", "whobenefits.data.loading")
    assert {name for name in imported if name.startswith(forbidden)} == {"whobenefits.io.columns"}


def test_only_the_registries_import_a_specific_design():
    specific = {"data.dose", "data.time_to_event", "designs.dose", "designs.survival"}
    specific |= {"designs.dose_variance", "designs.censoring"}
    specific = {f"whobenefits.{name}" for name in specific}
    importers = {module for module, names in IMPORTS.items() if names & specific} - specific
    registries = {"data.spec_resolution", "designs.registry", "storage.bindings"}
    assert importers == {f"whobenefits.{name}" for name in registries}
