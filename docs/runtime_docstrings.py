"""A Griffe extension for the docstrings that `whobenefits.api` assembles at import time.

mkdocstrings loads a package once, so `force_inspection` cannot be limited to one module.
"""

import inspect
from typing import Any

import griffe


class RuntimeDocstrings(griffe.Extension):
    """Replace the source docstring of each public function in `whobenefits.api` with `__doc__`."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        for function in pkg["api"].functions.values():
            if not function.is_alias and function.is_public:
                text = inspect.getdoc(griffe.dynamic_import(function.path))
                function.docstring.value = text
