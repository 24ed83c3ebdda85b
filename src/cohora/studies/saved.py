"""What a run keeps for `predict`, and its `model/` folder."""

import copy
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import polars as pl
from pydantic import BaseModel, ValidationError

from cohora.errors import CohoraError
from cohora.studies.settings import TASKS, Study

if TYPE_CHECKING:
    from cohora.records import Records

FORMAT_VERSION = 3
"""Version 1 has no `kind`, being always a risk model, and no learned features. Version 2 has no
`input_map` and no calibration for unbilled visits, and spells codes as `migration` describes."""

_CARD = "model.json"
_KINDS = {
    "risk": "predictor.Predictor",
    "recalibrated": "validate.model.Recalibrated",
    "phenotypes": "phenotypes.model.PhenotypeModel",
    "subtypes": "subtypes.model.SubtypeModel",
    "trajectories": "trajectories.model.TrajectoryModel",
    "rare": "rare.model.RareModel",
    "multisite": "multisite.model.MultisiteModel",
}


class SavedModel(ABC):
    kind: ClassVar[str]
    input_map: dict[str, Any] | None = None
    """The map that the training records were read with; None if there was none."""

    def with_input_map(self, input_map: dict[str, Any] | None) -> Self:
        """Return a copy that remembers `input_map`."""
        model = copy.copy(self)
        vars(model)["input_map"] = input_map or None  # Subclasses are frozen dataclasses.
        return model

    @property
    @abstractmethod
    def header(self) -> str:
        """A regular expression for the first line of what `apply` gives, as a CSV file."""

    @abstractmethod
    def apply(self, records: "Records", moments: pl.DataFrame | None) -> pl.DataFrame:
        """What `predict` returns. `moments` is the user's `--at` file, as `read_moments` gives."""

    @abstractmethod
    def _write(self, folder: Path) -> dict[str, Any]:
        """Write any files into `folder`, without pickle, and give the rest as JSON values."""

    @classmethod
    @abstractmethod
    def _read(cls, folder: Path, card: dict[str, Any]) -> Self:
        """The inverse of `_write`. The files have been checked against their digests."""

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        card = {"format_version": FORMAT_VERSION, "kind": self.kind, **self._write(folder)}
        card["input_map"] = self.input_map
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        card["sha256"] = {path.relative_to(folder).as_posix(): _digest(path) for path in files}
        card["sha256"][_CARD] = _own_digest(card)
        (folder / _CARD).write_text(json.dumps(card, indent=1), encoding="utf-8")


class Learned(SavedModel):
    """A model that needs no outcomes, and whose output can be another model's features."""

    @classmethod
    @abstractmethod
    def learn(cls, records: "Records", index: pl.DataFrame, study: Study) -> Self:
        """Fit on the histories of `index`: `subject_id, time`, one row for each patient."""

    @abstractmethod
    def features(self, records: "Records", index: pl.DataFrame) -> pl.DataFrame:
        """A row of numbers for each `subject_id, time`, from its own history; null is absent.

        The columns' names are shown to the reader of a report.
        """


class _TrackedCard(dict[str, Any]):
    """The content of model.json, which records the keys that were looked up."""

    def __init__(self, content: dict[str, Any]) -> None:
        super().__init__(content)
        self.read_keys: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read_keys.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        self.read_keys.add(key)
        return super().get(key, default)


def model_class(kind: str) -> type[SavedModel]:
    module, _, name = _KINDS[kind].rpartition(".")
    found: type[SavedModel] = getattr(import_module(f"cohora.studies.{module}"), name)
    return found


def load_model(folder: Path) -> SavedModel:
    card = _TrackedCard(_read_verified_card(folder))
    kind = card.get("kind", "risk")
    if kind not in _KINDS:
        raise _make_unsupported_error(folder, f"the unknown kind of model {kind!r}")
    try:
        migrate_card(card)
        input_map = card.pop("input_map", None)
        model = model_class(kind)._read(folder, card).with_input_map(input_map)
        if card.get("task") is not None:
            _check_task(folder, card)
    except CohoraError:
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        is_unknown = fault["type"] == "extra_forbidden"
        cause = f"the unknown key {key}" if is_unknown else f"an invalid {key} ({fault['msg']})"
        raise _make_unsupported_error(folder, cause) from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _make_unsupported_error(folder, f"unsupported content ({error!r})") from None
    if ignored := next(_find_ignored_keys(model, card), None):
        raise _make_unsupported_error(folder, f"the unknown key {ignored}")
    return model


def _read_verified_card(folder: Path) -> dict[str, Any]:
    """Return the content of model.json, after checking every file against its digest."""
    damaged = _CARD
    try:
        card: dict[str, Any] = json.loads((folder / _CARD).read_bytes())
        check_version(folder / _CARD, card["format_version"], FORMAT_VERSION)
        digests = card["sha256"]
        if card["format_version"] == 1 or digests.pop(_CARD) == _own_digest(card):
            changed = [name for name, sha in digests.items() if _digest(folder / name) != sha]
            if not changed:
                return card
            damaged = changed[0]
    except CohoraError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    raise CohoraError(
        f"{folder / damaged} is missing or damaged. Restore the run, or make it again."
    )


def _check_task(folder: Path, card: dict[str, Any]) -> None:
    """Models build their task on first use, so `_read` does not validate its settings."""
    if card["task"] not in TASKS:
        raise _make_unsupported_error(folder, f"the unknown task {card['task']!r}")
    TASKS[card["task"]].model_validate(card.get("task_settings", {}))


def _find_ignored_keys(model: SavedModel, card: _TrackedCard) -> Iterator[str]:
    """Yield the keys that neither `_read` nor one of `model`'s pydantic attributes took.

    They may change the predictions of the version that saved them.
    """
    known = {"format_version", "sha256", *card.read_keys}
    for name, attribute in vars(model).items():
        if isinstance(attribute, BaseModel):
            content = attribute.model_dump()
            content = {name: content} if name in card else content
            known |= content.keys()
            yield from _find_extra_keys({key: card[key] for key in card if key in content}, content)
    yield from (key for key in card if key not in known)


def _find_extra_keys(saved: Any, loaded: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(saved, dict) and isinstance(loaded, dict):
        for key, value in saved.items():
            if key in loaded:
                yield from _find_extra_keys(value, loaded[key], f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}"


def _make_unsupported_error(path: Path, cause: str) -> CohoraError:
    return CohoraError(
        f"{path} is intact, but has {cause}. It was probably saved by another version of cohora. "
        "Upgrade cohora, or run the study again."
    )


def migrate_card(card: dict[str, Any]) -> None:
    """Give the content of model.json the settings under which an older model was fitted."""
    for key, value in card.items():
        if isinstance(value, dict):
            if key in ("features", "coding"):
                value.setdefault("who_hierarchy", False)
            elif key in ("question", "reading"):
                migrate_card(value)


def check_version(path: Path, found: int, readable: int) -> None:
    if found > readable:
        raise CohoraError(
            f"{path} has format version {found}, and this cohora reads up to {readable}. "
            "Upgrade cohora."
        )


def _own_digest(card: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(card).encode()).hexdigest()


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    content = path.read_bytes()
    # Version control on Windows may rewrite a JSON file's line ends, which changes nothing in it.
    return hashlib.sha256(
        content.replace(b"\r", b"") if path.suffix == ".json" else content
    ).hexdigest()
