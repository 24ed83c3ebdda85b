"""A study's results, in memory and as a run folder."""

import html
import json
import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w

from cohora import output
from cohora.errors import CohoraError
from cohora.report.spreadsheet import read_csv, write_csv
from cohora.studies.saved import SavedModel, check_version, load_model

FORMAT_VERSION = 1
CONTENTS = ".contents.json"
"""The run's format version, its headline, and the type of each column of each table."""

_TYPES: dict[str, pl.DataType] = {
    "text": pl.String(),
    "whole": pl.Int64(),
    "number": pl.Float64(),
    "flag": pl.Boolean(),
    "time": pl.Datetime("us"),
}


@dataclass(repr=False)
class Run:
    """What a study found. `tables` and `figures` are aggregates; only `patients` has ids."""

    settings: dict[str, Any]
    headline: list[str]
    report: str
    """The report's HTML."""
    tables: dict[str, pl.DataFrame]
    figures: dict[str, str]
    patients: dict[str, pl.DataFrame]
    _model: SavedModel | Path | None = field(default=None)
    folder: Path | None = None
    """Where the run was last saved or loaded."""

    @cached_property
    def model(self) -> SavedModel:
        """All that `predict` needs."""
        if self._model is None:
            raise CohoraError(
                f"{self.folder or 'This run'} holds no model. Make one with `cohora train`."
            )
        return load_model(self._model) if isinstance(self._model, Path) else self._model

    def predict(self, data: Any, **options: Any) -> pl.DataFrame:
        """`cohora.predict` with this run."""
        from cohora.studies.predict import predict

        return predict(self, data, **options)

    def save(self, out: str | Path, overwrite: bool = False) -> Path:
        """Write the run folder, whole or not at all."""
        folders = {"tables": self.tables, "patients": self.patients}
        contents = {
            "format_version": FORMAT_VERSION,
            "headline": self.headline,
            **{
                name: {table: _type_names(frame) for table, frame in frames.items()}
                for name, frames in folders.items()
            },
        }
        texts = {
            CONTENTS: json.dumps(contents, indent=1),
            "report.html": self.report,
            "study.toml": tomli_w.dumps(self.settings),
            **{f"figures/{name}.svg": svg for name, svg in self.figures.items()},
        }
        private = ("patients", "model", CONTENTS)
        with output.new_folder(Path(out), overwrite, private) as draft:
            for name in (*folders, "figures"):
                (draft / name).mkdir()
            for name, text in texts.items():
                (draft / name).write_bytes(text.encode())
            for name, frames in folders.items():
                for table, frame in frames.items():
                    write_csv(frame, draft / name / f"{table}.csv")
            if self._model is not None:
                self.model.save(draft / "model")
        self.folder = Path(out)
        return self.folder

    def saved(self, out: str | Path | None, overwrite: bool) -> "Run":
        """This run, saved first if there is an `out`."""
        if out is not None:
            self.save(out, overwrite)
        return self

    def __repr__(self) -> str:
        return "\n".join([f"<Run: {self.settings['command']}>", *self.headline])

    def _repr_html_(self) -> str:
        page = html.escape(self.report)
        style = "width:100%;height:80vh;border:0"
        frame = f'title="Report" sandbox="allow-scripts" srcdoc="{page}" style="{style}"'
        return f"<iframe {frame}></iframe>"


def load(run: str | Path) -> Run:
    """Open a saved run. Its `patients` folder may have been removed."""
    folder = Path(run)
    if not (folder / CONTENTS).is_file():
        raise not_a_run(folder)
    try:
        contents = json.loads((folder / CONTENTS).read_bytes())
        check_version(folder, contents["format_version"], FORMAT_VERSION)
        tables, patients = (
            {
                table: read_csv(path, {column: _TYPES[kind] for column, kind in columns.items()})
                for table, columns in contents[name].items()
                if (path := folder / name / f"{table}.csv").exists()
            }
            for name in ("tables", "patients")
        )
        figures = sorted((folder / "figures").glob("*.svg"))
        loaded = Run(
            tomllib.loads((folder / "study.toml").read_text(encoding="utf-8")),
            contents["headline"],
            (folder / "report.html").read_bytes().decode(),
            tables,
            {path.stem: path.read_bytes().decode() for path in figures},
            patients,
            folder.resolve() / "model" if (folder / "model").is_dir() else None,
            folder,
        )
    except CohoraError:
        raise
    except PermissionError as error:
        raise CohoraError(
            f"{error.filename} is readable only by the run's owner, as it holds unsuppressed "
            "results. Ask the owner to grant access, or open report.html."
        ) from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CohoraError(f"{folder} is damaged ({error}). Restore it, or train again.") from None
    if loaded.settings.get("command") == "phenotypes":
        from cohora.studies.phenotypes.runs import PhenotypeRun

        return PhenotypeRun.of(loaded)
    return loaded


def not_a_run(folder: Path) -> CohoraError:
    what = "is not a saved run" if folder.exists() else "does not exist"
    return CohoraError(f"{folder} {what}. Give the --out folder of a study.")


def _type_names(frame: pl.DataFrame) -> dict[str, str]:
    def name(dtype: pl.DataType) -> str:
        if dtype.is_numeric():
            return "whole" if dtype.is_integer() else "number"
        return next((name for name, known in _TYPES.items() if dtype == known), "text")

    return {column: name(dtype) for column, dtype in frame.schema.items()}
