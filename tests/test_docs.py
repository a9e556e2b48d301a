"""The manual's examples run, its output excerpts are real, and the public API is documented."""

import inspect
import re
import shlex
import typing
from dataclasses import fields, is_dataclass
from pathlib import Path

import griffe
import pytest

import whobenefits as wb
from whobenefits.cli import run_command_line
from whobenefits.report import charts

REPOSITORY = Path(__file__).resolve().parents[1]
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
# Their shell commands also run, and each `text` block is an excerpt of the preceding output.
TUTORIALS = {"README", "clinical-trial", "marketing-test", "observational-study"}
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def has_examples(page):
    return page.stem in TUTORIALS or "```python" in page.read_text(encoding="utf-8")


def normalize_output(text):
    """Remove numbers and layout, which can change between library versions."""
    return " ".join(re.sub(r"[-+]?\d[\d,.]*|-{3,}", "#", text).split())


@pytest.mark.parametrize("page", [*filter(has_examples, PAGES)], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in CODE_BLOCK.finditer(text):
        language, code = block.groups()
        if language == "text" and page.stem in TUTORIALS:
            output = capsys.readouterr().out
            for excerpt in code.split("\n\n"):
                assert normalize_output(excerpt) in normalize_output(output), output
            continue
        capsys.readouterr()
        if language == "python":
            # The padding makes traceback line numbers match the page.
            padding = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(padding + code, str(page), "exec"), namespace)
        elif language == "bash" and page.stem in TUTORIALS:
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("whobenefits "):
                    run_command_line(shlex.split(line, comments=True)[1:])


def test_readme_links_exist_and_cover_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    linked = {REPOSITORY / path for path in re.findall(r'(?:\]\(|src=")(?!http)([^)"#]+)', readme)}
    assert [path for path in linked if not path.exists()] == []
    assert {page.stem for page in set(PAGES) - linked} == {"README", "index"}


def list_public_fields(record):
    return [field.name for field in fields(record) if not field.metadata.get("internal")]


def collect_records(annotation, records):
    """Append to `records` the dataclasses reachable from `annotation` through public fields."""
    # A rule's conditions are internal.
    if is_dataclass(annotation) and annotation not in records and annotation is not wb.Rule:
        records.append(annotation)
        hints = typing.get_type_hints(annotation)
        for name in list_public_fields(annotation):
            collect_records(hints[name], records)
    for argument in typing.get_args(annotation):
        collect_records(argument, records)
    return records


def list_public_members(cls):
    """List (name, member) for the public members that `cls` gets from this package."""
    return [
        (name, member)
        for base in cls.__mro__
        if base.__module__.startswith("whobenefits")
        for name, member in vars(base).items()
        if not name.startswith("_") and member is inspect.getattr_static(cls, name)
    ]


def list_public_methods(cls):
    methods = [getattr(cls, name) for name, _ in list_public_members(cls)]
    # scikit-learn adds its own set_*_request methods to subclasses.
    return [
        method
        for method in methods
        if inspect.isroutine(method) and method.__module__.startswith("whobenefits")
    ]


def parse_section(documented_object, kind):
    """Return the entries of the docstring's sections of this kind, such as "parameters"."""
    docstring = griffe.Docstring(documented_object.__doc__ or "")
    sections = docstring.parse("google", warnings=False)
    return [entry for section in sections if section.kind.value == kind for entry in section.value]


def list_parameter_names(function):
    """List the parameters, with `**options: Unpack[SomeTypedDict]` expanded to its keys."""
    names = []
    for parameter in inspect.signature(function).parameters.values():
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            (options,) = typing.get_args(parameter.annotation)
            names += options.__required_keys__ | options.__optional_keys__
        elif parameter.name != "self":
            names.append(parameter.name)
    return names


EXPORTS = [getattr(module, name) for module in (wb, wb.datasets, charts) for name in module.__all__]
RECORDS = collect_records(wb.Findings | wb.EffectFit | wb.BalanceCheck | wb.datasets.Simulated, [])
CLASSES = [*RECORDS, wb.Rule, wb.SAHR]
FUNCTIONS = [
    *filter(inspect.isfunction, EXPORTS),
    *dict.fromkeys(method for cls in CLASSES for method in list_public_methods(cls)),
]


@pytest.mark.parametrize("function", [*FUNCTIONS, wb.SAHR], ids=lambda item: item.__qualname__)
def test_docstring_describes_each_parameter(function):
    assert function.__doc__
    entries = parse_section(function, "parameters") + parse_section(function, "other parameters")
    if inspect.isclass(function):
        entries += parse_section(function.__init__, "parameters")
    documented = {entry.name.lstrip("*") for entry in entries if entry.description}
    assert set(list_parameter_names(function)) - documented == set()


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda item: item.__qualname__)
def test_docstring_describes_return_value(function):
    returns_value = inspect.signature(function).return_annotation is not None
    assert bool(parse_section(function, "returns")) == returns_value


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.__name__)
def test_record_docstring_describes_each_attribute(record):
    entries = [entry for base in record.__mro__ for entry in parse_section(base, "attributes")]
    documented = {entry.name for entry in entries if entry.description}
    assert set(list_public_fields(record)) - documented == set()
    assert documented - {field.name for field in fields(record)} - set(dir(record)) == set()


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_properties_have_docstrings(cls):
    properties = [item for item in list_public_members(cls) if isinstance(item[1], property)]
    assert [name for name, member in properties if not member.__doc__] == []


def test_reference_includes_each_public_object():
    reference = (REPOSITORY / "docs" / "reference.md").read_text(encoding="utf-8")
    included = set(re.findall(r"^::: \S*\.(\w+)$", reference, re.MULTILINE))
    expected = {*wb.__all__, "charts", *(record.__name__ for record in RECORDS)}
    assert expected - included - set(wb.datasets.__all__) == set()
