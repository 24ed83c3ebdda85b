"""The `--map` file: how tables with other names and layouts become the plain ones."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from cohora.checks import checked
from cohora.errors import CohoraError
from cohora.readers import terminology
from cohora.readers.cells.column import Conventions
from cohora.readers.tables.decoding import encoding_of
from cohora.records import TimeKind


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_written(value: Any) -> Any:
    """TOML has types for what a table holds as text: true, 2020-01-31."""
    return str(value).lower() if isinstance(value, bool | date) else value


def _origin(value: Any) -> datetime | str:
    if isinstance(value, str):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)
    if isinstance(value, date):
        return datetime.combine(value, time.min)
    if not isinstance(value, str):
        raise ValueError('It should be a date, a column\'s name, "excel", "sas" or "unix"')
    return value


def _sections(value: Any) -> Any:
    if not all(isinstance(section, Mapping) for section in _listed(value)):
        raise ValueError("It should be a section: its name in brackets, and its keys below")
    return _listed(value)


def _tests(value: Any) -> dict[str, str | None]:
    names = [*value, *value.values()] if isinstance(value, Mapping) else _listed(value)
    if not all(isinstance(name, str) for name in names):
        raise ValueError('It should be names, such as ["Na", "K"], or { Na = "LOINC/2951-2" }')
    return dict(value) if isinstance(value, Mapping) else dict.fromkeys(names)


Text = Annotated[str, BeforeValidator(_as_written)]
Texts = Annotated[list[Text], BeforeValidator(_listed)]


class Cell(_Strict):
    """Where a field comes from."""

    column: Texts = []
    """Several columns, or a pattern such as `dx*`, for a field that is spread over them."""
    value: Text | None = None
    """The same value for every row."""
    values: dict[Text, Text] = {}
    when: dict[str, Texts] = {}
    unit: Literal["seconds", "minutes", "hours", "days", "weeks", "years"] | None = None
    origin: Annotated[datetime | str, PlainValidator(_origin)] | None = None
    backwards: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.column and self.value is not None:
            raise ValueError("Give a column or a value, not both")
        if self.unit is None and (self.origin is not None or self.backwards):
            raise ValueError('Say what the numbers count, as in unit = "days"')
        return self


Spec = Annotated[
    Cell, BeforeValidator(lambda value: value if isinstance(value, Mapping) else {"column": value})
]


class TableMap(_Strict):
    file: str | None = None
    sheet: str | None = None
    fill_down: Texts = []
    missing: Texts = []
    when: dict[str, Texts] = {}
    patient_id: Spec | None = None

    def cells(self) -> dict[str, Cell | None]:
        """Each field of this kind of table, and where the map says that it comes from."""
        layout = ("file", "sheet", "fill_down", "missing", "when", "columns", "units")
        return {name: getattr(self, name) for name in type(self).model_fields if name not in layout}


class PatientsMap(TableMap):
    birth_date: Spec | None = None
    sex: Spec | None = None
    ethnicity: Spec | None = None
    death_time: Spec | None = None
    observed_from: Spec | None = None
    observed_until: Spec | None = None


class VisitsMap(TableMap):
    visit_id: Spec | None = None
    admit_time: Spec | None = None
    discharge_time: Spec | None = None
    type: Spec | None = None
    priority: Spec | None = None
    disposition: Spec | None = None
    site: Spec | None = None
    age: Spec | None = None


class FactsMap(TableMap):
    code: Spec | None = None
    time: Spec | None = None
    visit_id: Spec | None = None
    description: Spec | None = None


class CodesMap(FactsMap):
    system: Spec | None = None
    rank: Spec | None = None


class DiagnosesMap(CodesMap):
    status: Spec | None = None


class ValuesMap(FactsMap):
    value: Spec | None = None
    unit: Spec | None = None
    result_time: Spec | None = None
    columns: Annotated[dict[str, str | None], PlainValidator(_tests)] = {}
    """One column for each test: their names, or each one's name and its code."""
    units: dict[str, str] = {}


class EventsMap(ValuesMap):
    system: Spec | None = None
    status: Spec | None = None


class OmopMap(_Strict):
    inpatient: Annotated[list[int], BeforeValidator(_listed)] | None = None
    """The visit concepts that are hospital stays."""
    schema_name: str | None = Field(default=None, alias="schema")
    """The database schema that holds the tables."""


class Map(_Strict):
    time: Annotated[
        TimeKind | None, BeforeValidator(lambda kind: "shifted" if kind == "relative" else kind)
    ] = None
    end: date | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None
    missing: Texts = []
    dispositions: dict[Text, str] = {}
    visit_types: dict[Text, str] = {}
    priorities: dict[Text, str] = {}
    diagnosis_statuses: dict[Text, str] = {}
    omop: OmopMap = OmopMap()
    patients: Annotated[list[PatientsMap], BeforeValidator(_sections)] = []
    visits: Annotated[list[VisitsMap], BeforeValidator(_sections)] = []
    diagnoses: Annotated[list[DiagnosesMap], BeforeValidator(_sections)] = []
    procedures: Annotated[list[CodesMap], BeforeValidator(_sections)] = []
    labs: Annotated[list[ValuesMap], BeforeValidator(_sections)] = []
    medications: Annotated[list[ValuesMap], BeforeValidator(_sections)] = []
    events: Annotated[list[EventsMap], BeforeValidator(_sections)] = []

    @model_validator(mode="after")
    def _check_meanings(self) -> Self:
        for field, table in terminology.MAP_TABLES.items():
            choices = terminology.list_meanings(field)
            for value, meaning in getattr(self, table).items():
                if meaning not in choices:
                    raise ValueError(
                        f"{table} gives {value!r} the meaning {meaning!r}. Choose from: "
                        f"{', '.join(choices)}"
                    )
        return self

    @property
    def terms(self) -> dict[str, dict[str, str]]:
        """The meanings that the map gives, by the field of `terminology`."""
        tables = terminology.MAP_TABLES.items()
        return {field: getattr(self, table) for field, table in tables if getattr(self, table)}

    @property
    def conventions(self) -> Conventions:
        return Conventions(self.date_order, self.decimal, self.missing, self.terms)

    @property
    def names_tables(self) -> bool:
        return any(getattr(self, kind) for kind in TABLE_MAPS)


TABLE_MAPS: dict[str, type[TableMap]] = {
    "patients": PatientsMap,
    "visits": VisitsMap,
    "diagnoses": DiagnosesMap,
    "procedures": CodesMap,
    "labs": ValuesMap,
    "medications": ValuesMap,
    "events": EventsMap,
}

MapLike = str | Path | Mapping[str, Any] | None


def load_map(source: MapLike) -> Map:
    """A map from its TOML file, or from a dictionary of the same shape."""
    if isinstance(source, str | Path):
        return checked(Map, read_toml(Path(source)), f"{source}: ")
    if source is not None and not isinstance(source, Mapping):
        raise CohoraError(f"map is a {type(source).__name__}. Give a TOML file or a dictionary.")
    return checked(Map, source or {}, "In the map, ")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        return tomllib.loads(data.decode(encoding_of(data)).lstrip("\ufeff"))
    except FileNotFoundError:
        raise CohoraError(f"{path} does not exist. Check the path.") from None
    except (OSError, UnicodeError) as error:
        raise CohoraError(f"{path} cannot be read as text ({error}). Name a TOML file.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CohoraError(f"{path} is not valid TOML: {error}. Correct that line.") from None
