"""Benchmarks. Run one as `python -m benchmarks.NAME DATA_DIRECTORY`."""

from pathlib import Path

OUTPUT_DIRECTORY = Path(__file__).resolve().parent / "out"
