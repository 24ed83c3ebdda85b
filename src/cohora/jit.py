"""Numba decorators that cache machine code on disk wherever a cache directory is writable."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compile_function(**options: Any) -> Callable[[Function], Function]:
    """Return the decorator `numba.njit(**options)`, with caching where possible."""
    return partial(_decorate, partial(numba.njit, **options))


def compile_ufunc(signatures: list[str]) -> Callable[[Callable[..., Any]], Any]:
    """Return the decorator `numba.vectorize(signatures)`, with caching where possible."""
    return partial(_decorate, partial(numba.vectorize, signatures))


def _decorate(make_decorator: Callable[..., Any], function: Function) -> Function:
    try:
        return cast(Function, make_decorator(cache=True)(function))
    except RuntimeError:
        # Numba raises this when neither the package, NUMBA_CACHE_DIR nor the user's cache directory
        # is writable. A shared temporary directory is no substitute: cache files are pickles.
        return cast(Function, make_decorator(cache=False)(function))
