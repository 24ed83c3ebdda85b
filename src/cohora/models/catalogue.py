"""The models that a study can ask for by name. Each is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from cohora.models.base import RiskModel


class Entry(NamedTuple):
    title: str
    module: str
    """With a leading dot if it is in this package."""
    estimator: str

    def load(self) -> type["RiskModel"]:
        model: type[RiskModel] = getattr(import_module(self.module, __package__), self.estimator)
        return model


CATALOGUE = {
    "logistic": Entry("Logistic regression", ".logistic", "Logistic"),
    "lightgbm": Entry("LightGBM", ".boosting", "LightGBM"),
    "lstm": Entry("LSTM", ".recurrent", "LSTM"),
    "tlstm": Entry("T-LSTM", ".recurrent", "TLSTM"),
    "tlstm2": Entry("T-LSTM variant", ".recurrent", "TLSTM2"),
    "mf1lstm": Entry("MF1-LSTM", ".recurrent", "MF1LSTM"),
    "mf2lstm": Entry("MF2-LSTM", ".recurrent", "MF2LSTM"),
    "gru": Entry("GRU", ".recurrent", "GRU"),
    "grud": Entry("GRU-D", ".recurrent", "GRUD"),
    "dmgrn": Entry("DM-GRN", ".recurrent", "DMGRN"),
    "bigru": Entry("Bidirectional GRU", ".windowed", "BiGRU"),
    "retain": Entry("RETAIN", ".windowed", "RETAIN"),
    "transformer": Entry("Transformer", ".windowed", "Transformer"),
    "forest": Entry("Random forest", ".flattened", "Forest"),
    "mlp": Entry("MLP", ".flattened", "MLP"),
    "adaboost": Entry("AdaBoost", ".flattened", "AdaBoost"),
}

STACK = "stack"
"""Not an estimator: a weighted sum of a study's other models."""

DEFAULT_MODELS = ("logistic", "lightgbm", "lstm", "tlstm", STACK)


def title(name: str) -> str:
    return "Stacked model" if name == STACK else CATALOGUE[name].title
