"""`study.toml`: every setting of a study. Each default lives with the thing that it sets."""

import tomllib
from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, create_model

import cohora
from cohora.checks import checked
from cohora.cohorts.mortality import Mortality
from cohora.cohorts.onset import Onset
from cohora.cohorts.readmission import Readmission
from cohora.cohorts.splits import SplitSettings
from cohora.errors import CohoraError
from cohora.features.settings import FeatureSettings
from cohora.models.catalogue import CATALOGUE, DEFAULT_MODELS, STACK
from cohora.readers import location
from cohora.readers.maps import read_toml

if TYPE_CHECKING:
    from cohora.models.estimator import Estimator

E = TypeVar("E", bound="Estimator")
M = TypeVar("M", bound="MethodSettings")
Overrides = Mapping[str, Any] | Iterable[str] | None
"""`{"tlstm.hidden": 64}`, or as on the command line, `["tlstm.hidden=64"]`."""

PATH_KEYS = ("run", "data", "map", "labels", "split")
TASKS = {task.name: task for task in (Readmission, Mortality, Onset)}
METHODS = ("phenotypes", "subtypes", "trajectories", "rare", "multisite")
"""The studies that have a table of their own: `Settings` in their `settings.py`."""
LEARNED = ("phenotypes", "trajectories")
_OF_TRAINING = {"models", "learned", "features", "evaluation", "tuning", "sweep", *CATALOGUE}
_TRAINING = ("train", "demo")
_STEPS_BEFORE_PREDICTING = 12
_LIBRARIES = ("polars", "numpy", "scipy", "lightgbm", "torch")


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class MethodSettings(BaseModel):
    """A study's own table."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    estimators: ClassVar[tuple[type["Estimator"], ...]] = ()
    """Their constructors' arguments are keys of the table too, but for those in `withheld`."""
    withheld: ClassVar[tuple[str, ...]] = ()
    shared: ClassVar[tuple[str, ...]] = ()
    """Which of `train`'s tables the study reads, such as `features` or a model's."""

    def get_model_names(self) -> list[str]:
        """The catalogue's models that the study fits."""
        return [name for name in self.shared if name in CATALOGUE]

    def estimator(self, kind: type[E], seed: int, **more: Any) -> E:
        keys = kind.settings_model().model_fields
        values = {"random_state": seed, **dict(self), **more}
        return kind(**{key: value for key, value in values.items() if key in keys})


class Evaluation(SplitSettings):
    resamples: Annotated[int, Field(ge=20, le=100_000)] = 1000


class Tuning(_Table):
    trials: Annotated[int, Field(ge=0)] = 1
    """How many other settings each of `models` tries, beside its own."""
    models: list[str] = ["lightgbm"]
    fixed: list[str] = []
    """Settings that are never tuned, such as `lightgbm.leaves`; `--set` adds those that it sets."""


class Sweep(_Table):
    encounters: list[Annotated[int, Field(ge=1)]] = []
    labs: list[str] = []


class Reporting(_Table):
    min_count: Annotated[int, Field(ge=1)] = 11


class Study(_Table):
    """A study's settings. `settle` adds a table for each model."""

    command: Literal[
        "inspect",
        "cohort",
        "train",
        "demo",
        "validate",
        "phenotypes",
        "subtypes",
        "trajectories",
        "rare",
        "multisite",
    ]
    run: str | None = None
    """The saved run to validate."""
    recalibrate: bool = False
    data: str | None = None
    map: str | None = None
    patients: Annotated[int, Field(ge=1)] | None = None
    """How many patients the demo simulates."""
    task: str | None = None
    labels: str | None = None
    split: str | None = None
    models: list[str] = list(DEFAULT_MODELS)
    learned: list[str] = []
    """More features, each one of `LEARNED`, to learn from the training patients."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    readmission: Readmission = Readmission()
    mortality: Mortality = Mortality()
    onset: Onset = Onset()
    features: FeatureSettings = FeatureSettings()
    evaluation: Evaluation = Evaluation()
    tuning: Tuning = Tuning()
    sweep: Sweep = Sweep()
    report: Reporting = Reporting()

    @property
    def task_name(self) -> str | None:
        return self.task and self.task.partition(":")[0].strip().lower()

    def estimator_settings(self, model: str) -> dict[str, Any]:
        return dict(getattr(self, model, {}))

    def settled_features(self, icd: str) -> FeatureSettings:
        """With each "auto" decided, `icd` being the records' main revision."""
        decided: dict[str, Any] = {"icd": icd} if self.features.icd == "auto" else {}
        if self.features.step_hours == "auto":
            in_stay = self.task_name == Mortality.name
            decided["step_hours"] = self.mortality.hours / _STEPS_BEFORE_PREDICTING * in_stay
        return self.features.model_copy(update=decided)

    def own(self, kind: type[M]) -> M:
        """The table of a method."""
        return next(table for _, table in self if isinstance(table, kind))

    def as_saved(self, fingerprint: str, **provenance: Any) -> dict[str, Any]:
        """The settings that had a say, with what is needed to tell whether a repeat is one."""
        unused = {*TASKS} - {self.task_name}
        unused |= set() if self.command == "validate" else {"recalibrate"}
        if self.command in _TRAINING:
            unused |= {*CATALOGUE} - {*self.models}
        elif self.command == "validate":
            unused |= _OF_TRAINING - {"evaluation"}
        else:
            unused |= _OF_TRAINING - {*getattr(getattr(self, self.command, None), "shared", ())}
        saved = self.model_dump(exclude=unused, exclude_none=True)
        saved |= {key: location(saved[key]) for key in PATH_KEYS if key in saved}
        saved.get("onset", {}).pop("codes", None)
        versions = {"cohora": cohora.__version__} | {name: version(name) for name in _LIBRARIES}
        return saved | {"provenance": {"fingerprint": fingerprint, **provenance, **versions}}


def settle(given: Mapping[str, Any], overrides: Overrides) -> Study:
    """The study that has the `given` settings, and then the `overrides`, in place of defaults."""
    values = {
        key: _stated(value) if isinstance(value, dict) else value
        for key, value in given.items()
        if value is not None and key != "provenance"
    }
    changes = pairs(overrides)
    for key, value in changes:
        if key == "command":
            raise CohoraError("command cannot be set. Run the other command itself.")
        table, _, name = key.rpartition(".")
        place = values.setdefault(table, {}) if table else values
        if not isinstance(place, dict):
            raise CohoraError(f"{key} is not a setting: {table} has no keys of its own.")
        place[name] = value
    values |= {key: str(values[key]) for key in PATH_KEYS if key in values}
    values["models"] = _models(values.get("models", list(DEFAULT_MODELS)))
    values["learned"] = list(
        dict.fromkeys(_learned(str(one), values) for one in _listed(values.get("learned", [])))
    )
    trains = values.get("command") in _TRAINING
    methods = values["learned"] if trains else [values.get("command")]
    tables: dict[str, Any] = {name: _method_table(name) for name in METHODS if name in methods}
    tables |= {
        name: _table(name, _Table, [CATALOGUE[name].load()])
        for name in CATALOGUE
        if name in values or (trains and name in values["models"])
    }
    whole = create_model("Study", __base__=Study, **tables)
    for table, keys in values.items():
        if isinstance(keys, dict) and table in whole.model_fields:
            default = whole.model_fields[table].default
            for name in keys:
                if isinstance(getattr(default, name, None), list):
                    keys[name] = _listed(keys[name])
    if isinstance(values.get("tuning"), dict) and values["tuning"].get("models"):
        values["tuning"]["models"] = _models(values["tuning"]["models"])
    pinned = [key for key, _ in changes if key.partition(".")[0] in CATALOGUE]
    if pinned and isinstance(tuning := values.setdefault("tuning", {}), dict):
        tuning["fixed"] = sorted({*map(str, tuning.get("fixed", [])), *pinned})
    study = checked(whole, values, "The setting ")
    # A saved study.toml lists defaults too, so only a file without provenance is a request.
    tuning = {} if "provenance" in given else given.get("tuning") or {}
    _check_requests_apply(
        study, [*(f"tuning.{key}" for key in tuning), *(key for key, _ in changes)]
    )
    return study


def _check_requests_apply(study: Study, requested_keys: list[str]) -> None:
    """Raise if a requested setting configures a model, or a search, that the study does not run."""
    is_training = study.command in _TRAINING
    if is_training:
        models = study.models
    else:
        models = getattr(study, study.command).get_model_names() if study.command in METHODS else []
    fitted = f"It fits {', '.join(models)}." if models else "It fits none of train's models."
    for key in requested_keys:
        if (table := key.partition(".")[0]) in CATALOGUE and table not in models:
            remedy = f", or add {table} to --models" if is_training else ""
            raise CohoraError(
                f"{key} is set, but this study does not run {table}. {fitted} Remove the "
                f"setting{remedy}."
            )
    requested = {"tuning", "tuning.trials", "tuning.models"}.intersection(requested_keys)
    if not requested or not study.tuning.trials or not study.tuning.models:
        return
    if not is_training:
        raise CohoraError(f"{max(requested)} is set, but only train reads it. Remove the setting.")
    if absent := [name for name in study.tuning.models if name not in models or name == STACK]:
        raise CohoraError(
            f"tuning.trials is {study.tuning.trials} and tuning.models has {absent[0]}, which this "
            f"study cannot tune. {fitted} Set tuning.models to base models among those."
        )


def _learned(name: str, values: dict[str, Any]) -> str:
    """A saved run only lends its settings: it may have been fitted on our test patients."""
    if name in LEARNED:
        return name
    saved = read_toml(path) if (path := Path(name, "study.toml")).is_file() else {}
    if (command := saved.get("command")) not in LEARNED:
        raise CohoraError(
            f"--learned is {name!r}. Give {' or '.join(LEARNED)}, or a run of either."
        )
    values[command] = saved.get(command, {}) | values.get(command, {})
    return str(command)


def _stated(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}


def _method_table(name: str) -> tuple[type[BaseModel], BaseModel]:
    own: type[MethodSettings] = import_module(f"cohora.studies.{name}.settings").Settings
    return _table(name, own, own.estimators, own.withheld)


def _table(
    name: str,
    base: type[BaseModel],
    estimators: Iterable[type["Estimator"]],
    withheld: Iterable[str] = (),
) -> tuple[type[BaseModel], BaseModel]:
    # The study's one seed sets every random_state.
    taken = {"random_state", *withheld, *base.model_fields}
    fields: dict[str, Any] = {
        key: (field.annotation, field)
        for estimator in estimators
        for key, field in estimator.settings_model().model_fields.items()
        if key not in taken
    }
    table = create_model(name, __base__=base, **fields)
    return table, table()


def pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    found = []
    for text in [overrides] if isinstance(overrides, str) else overrides or []:
        key, equals, value = text.partition("=")
        if not equals:
            raise CohoraError(f"--set {text} has no value. Write KEY=VALUE, as in tlstm.hidden=64.")
        try:
            # A decimal stays text until its setting says what it is: 345.10 may be a code.
            found.append((key.strip(), tomllib.loads(f"value = {value}", parse_float=str)["value"]))
        except tomllib.TOMLDecodeError:
            found.append((key.strip(), value.strip()))  # Bare text needs no quotes here.
    return found


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def _models(asked: Any) -> list[str]:
    names = [str(name).lower().replace("-", "") for name in _listed(asked)]
    known = [*CATALOGUE, STACK]
    if unknown := [name for name in names if name not in known]:
        raise CohoraError(f"{unknown[0]!r} is not a model. Choose from {', '.join(known)}.")
    if set(names) <= {STACK}:
        raise CohoraError(f"Name at least one model of {', '.join(CATALOGUE)}.")
    return list(dict.fromkeys(names))
