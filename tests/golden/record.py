"""Record the golden outputs: python -m tests.golden.record

Run it only after a deliberate change to the numbers, and give the reason in the commit.
"""

import json
import lzma
import platform
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_info

from tests.golden.cases import CASES, compute_output

OUTPUT_PATH = Path(__file__).with_name("outputs.json.xz")


def describe_platform():
    """What decides the rounding of floating-point sums, on which discrete choices can depend."""
    kernels = {pool["architecture"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    libraries = [version(name) for name in ("numpy", "scipy", "lightgbm", "scikit-learn")]
    return [platform.system(), platform.machine(), *sorted(kernels), *libraries]


if __name__ == "__main__":
    outputs = {name: compute_output(case) for name, case in CASES.items()}
    document = {"platform": describe_platform(), "outputs": outputs}
    OUTPUT_PATH.write_bytes(lzma.compress(json.dumps(document).encode()))
