"""What the models of sequences share."""

from typing import Any, ClassVar, Literal

from cohora.errors import CohoraError
from cohora.models.base import RiskModel
from cohora.nn.sequences import Sequences


class SequentialModel(RiskModel):
    """X is a `Sequences`, or a list of (length, features) arrays."""

    inputs: ClassVar[Literal["sequences", "encounters"]] = "sequences"
    uses_gaps: ClassVar[bool] = False

    def _depends_on_gaps(self, X: Sequences) -> bool:
        return self.uses_gaps and bool(X.gaps.any())

    def _fitted_input(self, X: Any) -> Any:
        sequences = super()._fitted_input(X)
        if not isinstance(X, Sequences) and self.requires_gaps_:
            raise CohoraError(
                f"{type(self).__name__} was fitted with gaps, and a list of arrays has none. Pass "
                "Sequences.from_arrays(X, gaps)."
            )
        return sequences

    def _input(self, X: Any) -> Sequences:
        try:
            sequences = X if isinstance(X, Sequences) else Sequences.from_arrays(X)
            sequences.check_values()
        except (TypeError, ValueError) as error:
            raise CohoraError(f"{type(self).__name__} cannot use X. {error}") from None
        return sequences
