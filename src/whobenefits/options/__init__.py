"""Every option, defined once.

An option is a dataclass field annotated with an `Option`. Validation, the signatures and
docstrings of the public functions, the command-line flags and the keys of plan files are all
derived from these fields. The package imports nothing heavy, because `--help` loads it.
"""
