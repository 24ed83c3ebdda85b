"""Recurrent networks on plain arrays.

Names load on first use, so that importing `Sequences` does not load PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cohora.nn.backwards import Bidirectional as Bidirectional
    from cohora.nn.backwards import ReverseAttention as ReverseAttention
    from cohora.nn.cells import Cell as Cell
    from cohora.nn.cells import GRUCell as GRUCell
    from cohora.nn.cells import LSTMCell as LSTMCell
    from cohora.nn.cells import MF1LSTMCell as MF1LSTMCell
    from cohora.nn.cells import MF2LSTMCell as MF2LSTMCell
    from cohora.nn.cells import TLSTM2Cell as TLSTM2Cell
    from cohora.nn.cells import TLSTMCell as TLSTMCell
    from cohora.nn.decoupled import DMGRNCell as DMGRNCell
    from cohora.nn.encoders import Encoder as Encoder
    from cohora.nn.encoders import Stack as Stack
    from cohora.nn.missing import GRUDCell as GRUDCell
    from cohora.nn.network import HistoryNetwork as HistoryNetwork
    from cohora.nn.recurrence import Recurrent as Recurrent
    from cohora.nn.sequences import Sequences as Sequences
    from cohora.nn.transformer import TimeAttention as TimeAttention

_MODULES = {
    "Bidirectional": "backwards",
    "Cell": "cells",
    "DMGRNCell": "decoupled",
    "Encoder": "encoders",
    "GRUCell": "cells",
    "GRUDCell": "missing",
    "HistoryNetwork": "network",
    "LSTMCell": "cells",
    "MF1LSTMCell": "cells",
    "MF2LSTMCell": "cells",
    "Recurrent": "recurrence",
    "ReverseAttention": "backwards",
    "Sequences": "sequences",
    "Stack": "encoders",
    "TLSTM2Cell": "cells",
    "TLSTMCell": "cells",
    "TimeAttention": "transformer",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
