"""Plain tables, under their own names or those that a map gives."""

from fnmatch import fnmatchcase

import polars as pl

from cohora.errors import CohoraError
from cohora.readers import advice
from cohora.readers.declared import Feed, Lookup, Source
from cohora.readers.mapping import TIMES, Section, wanted_names
from cohora.readers.maps import TABLE_MAPS, Map, TableMap
from cohora.readers.rows import FeedReader
from cohora.readers.tables import Shelf, key
from cohora.records import Problem

_Entry = tuple[str, str, TableMap]
"""A table to read: its kind, its name on the shelf, and its section of the map."""

_ANY_HEADER = ["patient_id", "visit_id", "admit_time", "discharge_time", "time", "code"]
_OTHER_FORMS = (".zip", ".7z", ".xz", ".gz", ".sas7bdat", ".dta", ".sav", ".rds", ".feather")
_LENDERS = {"visits.admit_time": "visit_id", "patients.birth_date": "patient_id"}


def plain(shelf: Shelf, layout: Map) -> Source:
    _shelve_other_forms(shelf, layout)
    entries = _entries(shelf, layout)
    sections = []
    for kind, name, entry in entries:
        sheet = None if shelf.is_workbook or not entry.file else entry.sheet
        sections.append(Section(kind, shelf.open(name, wanted_names(entry), sheet), entry))
    advice.check_columns(sections)
    feeds = _Feeds(sections, layout).build()
    for section in sections:
        advice.check_ids_are_repeated(section, feeds[section.table.name])
    problems = [problem for section in sections for problem in advice.overlooked_columns(section)]
    read = {shelf.stem(name) for _, name, _ in entries}
    unread = [
        name
        for name in shelf.names
        if shelf.stem(name) not in read and not key(name).startswith(("label", "split"))
    ]
    if unread:
        problem = f"Tables with no known name ({', '.join(unread)})"
        problems.append(Problem(problem=problem, count=len(unread), action="not read"))
    return Source(
        "Plain tables",
        list(feeds.values()),
        time="shifted" if _is_relative(sections) else None,
        problems=problems,
        simulated=shelf.folder is not None and (shelf.folder / "truth/planted.json").exists(),
    )


class _Feeds:
    """A feed for each table, however many sections read it, so that its rows are counted once."""

    def __init__(self, sections: list[Section], layout: Map) -> None:
        self._sections, self._layout = sections, layout
        self._feeds = {section.table.name: Feed(section.table, []) for section in sections}

    def build(self) -> dict[str, Feed]:
        for name, feed in self._feeds.items():
            own = [section for section in self._sections if section.table.name == name]
            feed.missing = [cell for section in own for cell in section.entry.missing]
            feed.fill_down = [column for section in own for column in section.filled_down()]
            feed.parts = [part for section in own for part in section.parts(self._borrow)]
            wanted = [when for section in own if (when := section.rows_wanted()) is not None]
            if len(wanted) == len(own):
                feed.skip = {"does not meet the map's when": ~pl.any_horizontal(wanted)}
        return self._feeds

    def _borrow(self, section: Section, origin: str) -> pl.Expr | None:
        """Join another table's time to this one's rows. Lenders come first, and so are built."""
        if origin not in _LENDERS:
            return None
        (kind, field), by = origin.split("."), _LENDERS[origin]
        lenders = [s for s in self._sections if s.kind == kind and field in s.cells]
        column = section.column_of(by) if by in section.cells else None
        feed = self._feeds[section.table.name]
        built = all(self._feeds[lender.table.name].parts for lender in lenders)
        if not lenders or not built or column is None:
            raise CohoraError(
                f"In the map, {section.kind} counts from {origin}. That needs another table, of "
                f"{kind}, with {field}, and {by} in both. Add them."
            )
        name = f"#{origin}"
        if not any(name in lookup.frame for lookup in feed.lookups):
            times = pl.concat(self._lent(lender, by, field) for lender in lenders).unique()
            if (twice := times.filter(pl.col("id").is_duplicated())).height:
                raise CohoraError(
                    f"{lenders[0].table.name} gives {by} {twice['id'].min()!r} more than one "
                    f"{field}, so times cannot count from it. Give each its own {by}."
                )
            feed.lookups = [*feed.lookups, Lookup(column, times.rename({"id": column, "at": name}))]
        return pl.col(name)

    def _lent(self, lender: Section, by: str, field: str) -> pl.DataFrame:
        reader = FeedReader(self._feeds[lender.table.name], self._layout.conventions)
        part = lender.parts(self._borrow)[0]
        found = [pl.DataFrame(schema={"id": pl.String, "at": pl.Datetime("us")})]
        for rows in reader.rows(part):
            found.append(pl.DataFrame({"id": rows.text(by), "at": rows.time(field, "birth")}))
        return pl.concat(found).drop_nulls()


def _shelve_other_forms(shelf: Shelf, layout: Map) -> None:
    """A folder named labs, or labs.zip, is that table too: read or refused, not overlooked."""
    for path in sorted(shelf.folder.iterdir()) if shelf.folder else ():
        kind = key(path.name.partition(".")[0])
        holds_data = path.is_dir() or path.suffix.lower() in _OTHER_FORMS
        if kind in TABLE_MAPS and holds_data and kind not in shelf and not getattr(layout, kind):
            shelf.add(kind, path)


def _entries(shelf: Shelf, layout: Map) -> list[_Entry]:
    entries: list[_Entry] = []
    mapped = [(kind, entry) for kind in TABLE_MAPS for entry in getattr(layout, kind)]
    # A map of one table also fits next month's file, whatever that is called.
    lone = len(shelf.names) == 1 and len({(e.file, e.sheet) for _, e in mapped}) == 1
    for kind, entry in mapped:
        names = shelf.names if lone else _named(shelf, kind, entry)
        entries += [(kind, name, entry) for name in names]
    claimed = {shelf.stem(name) for _, name, _ in entries}
    entries += [
        (kind, kind, blank())
        for kind, blank in TABLE_MAPS.items()
        if kind in shelf
        and not getattr(layout, kind)
        # Wide diagnoses or labs may be drawn from these two, which are still what they are named.
        and (kind not in claimed or kind in ("patients", "visits"))
    ]
    if not entries and (len(shelf.names) == 1 or shelf.is_workbook):
        entries = [_unnamed(shelf)]
    if not any(kind != "patients" for kind, _, _ in entries):
        raise CohoraError(
            f"{shelf.name} holds no records that cohora knows: it needs a table named visits or "
            f"events, and has {', '.join(shelf.names) or 'none'}. Rename the tables, or name them "
            'in a --map file:\n\n[visits]\nfile = "your-file.csv"'
        )
    return sorted(entries, key=lambda entry: list(TABLE_MAPS).index(entry[0]))


def _named(shelf: Shelf, kind: str, entry: TableMap) -> list[str]:
    """The tables that a section stands for."""
    name = (entry.sheet or entry.file) if shelf.is_workbook else (entry.file or entry.sheet)
    if name is None:
        return shelf.names if len(shelf.names) == 1 else [kind]
    if "*" in name:
        return [n for n in shelf.names if fnmatchcase(n.lower(), name.lower())] or [name]
    if name not in shelf and shelf.folder and (path := shelf.folder / name).exists():
        shelf.add(name, path)
    return [name]


def _unnamed(shelf: Shelf) -> _Entry:
    """A single file, or a workbook's likeliest sheet, whose columns must say what it holds."""

    def fit(name: str) -> tuple[int, int]:
        try:
            table = shelf.open(name, _ANY_HEADER)
        except CohoraError:
            return -1, 0
        return sum(field in table for field in _ANY_HEADER), len(table.header)

    name = max(shelf.names, key=fit) if len(shelf.names) > 1 else shelf.names[0]
    kind = "visits" if advice.looks_like_visits(shelf.open(name, _ANY_HEADER)) else "events"
    return kind, name, TABLE_MAPS[kind](sheet=name if len(shelf.names) > 1 else None)


def _is_relative(sections: list[Section]) -> bool:
    """Whether times count from each patient's own zero. Calendar dates cannot stand beside such."""
    relative, dated = [], []
    for section in sections:
        for name, cell in section.cells.items():
            if name in TIMES and cell.unit and cell.origin is None:
                relative.append(f"{section.kind}.{name}")
            elif name in TIMES and cell.origin not in _LENDERS:
                dated.append(f"{section.kind}.{name}")
    if relative and dated:
        raise CohoraError(
            f"In the map, {relative[0]} is an offset with no origin, but {dated[0]} is a date, so "
            f"they cannot be put in order. Give {relative[0]} an origin: a date, a column, or "
            f"{' or '.join(_LENDERS)}."
        )
    return bool(relative)
