import os
import subprocess
import sys
from pathlib import Path

import pytest

import cohora

PROGRAM = """
import numpy as np
from cohora.features import ranges
from cohora.models import trees
from cohora.numerics.proximal import soft_threshold
from kernel import add_one
print(soft_threshold(np.array([3.0]), 1.0)[0], add_one(1), add_one.stats.cache_path is not None)
"""
KERNEL = """
from cohora.jit import compile_function
@compile_function(nogil=True)
def add_one(value):
    return value + 1
"""


@pytest.mark.slow
@pytest.mark.parametrize("writable", [True, False])
def test_kernels_run_with_and_without_a_writable_cache_directory(tmp_path, writable):
    (tmp_path / "kernel.py").write_text(KERNEL, encoding="utf-8")
    # A path below a regular file is not writable even by root, who ignores permission bits.
    cache_directory = tmp_path / ("cache" if writable else "kernel.py/cache")
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(cache_directory),
    }
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        check=False,
    )
    assert result.stdout.split() == [b"2.0", b"2", str(writable).encode()], result.stderr


def test_only_the_shared_decorators_enable_the_numba_cache():
    sources = Path(cohora.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if b"cache=True" in path.read_bytes()] == ["jit.py"]
