"""The `[rare]` table of study.toml."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from cohora.checks import Code
from cohora.features.stay_matrix import Reduction, Representation
from cohora.models.catalogue import CATALOGUE
from cohora.models.forest import MatrixForest
from cohora.models.propagation import GraphPropagation
from cohora.studies.settings import MethodSettings

TUNED = (
    "code_weight",
    "parent_weight",
    "patient_weight",
    "next_weight",
    "smoothing",
    "prior_weight",
)
_ALL = "all"


class Baseline(NamedTuple):
    title: str
    forest: bool
    reduction: Reduction


BASELINES = {
    "lr": Baseline("Logistic regression", False, "none"),
    "rf": Baseline("Random forest", True, "none"),
    "pca-lr": Baseline("PCA, logistic regression", False, "pca"),
    "pca-rf": Baseline("PCA, random forest", True, "pca"),
    "nmf-lr": Baseline("NMF, logistic regression", False, "nmf"),
    "nmf-rf": Baseline("NMF, random forest", True, "nmf"),
}
"""The paper's six, on its own features. The catalogue's models get those of `train`."""


def _base(text: str) -> str:
    known = {name.replace("-", ""): name for name in (*BASELINES, *CATALOGUE)}
    if (key := text.lower().replace("-", "").replace("_", "")) not in known:
        raise ValueError(f"Choose from {', '.join(known.values())}")
    return known[key]


def _bases(texts: list[str]) -> list[str]:
    return [name for text in texts for name in (BASELINES if text == _ALL else [_base(text)])]


def _values(name: str, *values: float) -> Any:
    """The values to try for one of the graph's settings; by default, only its own."""
    return Field(list(values or [getattr(GraphPropagation, name)]), min_length=1)


class Settings(MethodSettings):
    estimators = (MatrixForest,)
    withheld = ("patience",)
    shared = ("features", "evaluation", *CATALOGUE)

    condition: list[Code] = Field([])
    find: bool = False
    days: Annotated[int, Field(ge=1, le=36_500)] | None = None
    """A horizon, in place of the next stay."""
    base: Annotated[str, AfterValidator(_base)] = "lr"
    compare: Annotated[list[str], AfterValidator(_bases)] = Field([])
    """Further base models to evaluate; `all` is the paper's six."""
    representation: Representation = "tree"
    embeddings: Annotated[str, AfterValidator(lambda path: str(Path(path).resolve()))] | None = None
    """A file of the user's own vectors, which are then the representation."""
    dimensions: Annotated[int, Field(ge=1, le=1000)] = 30
    """Of PCA, NMF and learned embeddings."""
    folds: Annotated[int, Field(ge=2, le=100)] = 10
    inner_folds: Annotated[int, Field(ge=2, le=20)] = 3
    shares: list[Annotated[float, Field(gt=0, lt=1)]] = Field([0.1, 0.9])
    code_weight: list[float] = _values("code_weight")
    parent_weight: list[float] = _values("parent_weight", 100.0, 1000.0)
    patient_weight: list[float] = _values("patient_weight")
    next_weight: list[float] = _values("next_weight")
    smoothing: list[float] = _values("smoothing")
    prior_weight: list[float] = _values("prior_weight", 0.0, 0.03, 0.1, 0.5)

    @property
    def bases(self) -> list[str]:
        return list(dict.fromkeys([self.base, *self.compare]))

    def get_model_names(self) -> list[str]:
        names = (
            "logistic" if base in BASELINES and not BASELINES[base].forest else base
            for base in self.bases
        )
        return list(dict.fromkeys(name for name in names if name in CATALOGUE))

    @property
    def grid(self) -> list[dict[str, float]]:
        values = (dict.fromkeys(getattr(self, name)) for name in TUNED)
        return [dict(zip(TUNED, point, strict=True)) for point in product(*values)]
