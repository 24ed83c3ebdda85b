"""Risk models that read a history's most recent steps as a whole, rather than one by one."""

from cohora.models.estimator import Count, with_settings
from cohora.models.network import NetworkModel
from cohora.nn.backwards import Bidirectional, ReverseAttention
from cohora.nn.encoders import Encoder
from cohora.nn.transformer import TimeAttention


@with_settings
class _Windowed(NetworkModel):
    window: Count = 64


class BiGRU(_Windowed):
    """A GRU in each direction over each index time's own history. It ignores the gaps."""

    def _encoder(self, measured: int) -> Encoder:
        return Bidirectional(self.embedding, self.hidden, self.layers, self.window)


class RETAIN(_Windowed):
    """Attention over visits and their coordinates, from the latest back. It ignores the gaps."""

    def _encoder(self, measured: int) -> Encoder:
        return ReverseAttention(self.embedding, self.hidden, self.layers, self.window)


@with_settings
class Transformer(_Windowed):
    """A small causal transformer that sees each gap, and the time between any two steps."""

    uses_gaps = True

    heads: Count = 4

    def _encoder(self, measured: int) -> Encoder:
        return TimeAttention(self.embedding, self.hidden, self.layers, self.heads, self.window)
