"""Tables in PostgreSQL, read through ADBC."""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Self

import polars as pl
import pyarrow as pa

from cohora.errors import CohoraError
from cohora.readers.tables import Shelf, Table, key
from cohora.readers.tables.addresses import passwords, with_options, without_password

_POSTGRESQL = re.compile(r"^(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.I)
_OPTIONS = {"connect_timeout": "15", "application_name": "cohora", "client_encoding": "UTF8"}
_VOCABULARY_TABLES = ("concept", "conceptancestor", "conceptrelationship", "drugstrength")
# information_schema would leave out materialised views.
_CATALOGUE = """
    SELECT n.nspname::text AS schema, c.relname::text AS name, a.attname::text AS heading
    FROM pg_catalog.pg_class c
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
    WHERE c.relkind IN ('r', 'v', 'm', 'p', 'f') AND NOT c.relispartition
      AND a.attnum > 0 AND NOT a.attisdropped
      AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    ORDER BY 1, 2, a.attnum
"""


class Database:
    def __init__(self, address: str) -> None:
        if not _POSTGRESQL.match(address):
            raise CohoraError(
                "The only kind of address that cohora reads is PostgreSQL's, written like "
                "postgresql://user@host:5432/database. Otherwise export the tables as files."
            )
        address = _POSTGRESQL.sub("postgresql://", address)
        self.name = without_password(address)
        # libpq quotes the parts of an address that it cannot parse, so it gets secrets escaped.
        self._address = with_options(self.name, passwords(address) | _OPTIONS)

    def query(self, sql: str, what: str) -> Iterator[pl.DataFrame]:
        """Batches of rows. Each query has its own connection, as several may be under way."""
        from adbc_driver_postgresql import dbapi  # type: ignore[import-untyped]

        problem = f"Cannot connect to {self.name}"
        fix = (
            "Check the host, port, database and user. The password may be in the address, in the "
            "PGPASSWORD variable or in your .pgpass file; a saved study does not keep it."
        )
        try:
            with dbapi.connect(self._address) as connection, connection.cursor() as cursor:
                problem = f"Cannot read {what} in {self.name}"
                fix = "Check that the server is up and that this user may SELECT from it."
                cursor.execute("SET TRANSACTION READ ONLY")
                cursor.execute("SET LOCAL DateStyle = ISO")
                cursor.execute(sql)
                yield from map(pl.DataFrame, cursor.fetch_record_batch())
            return
        except (dbapi.Error, pa.ArrowException, OSError) as error:
            cause = self._cause(str(error))
        # Raised out here, the error carries no link to the driver's own.
        raise CohoraError(f"{problem}: {cause}. {fix}")

    def _cause(self, message: str) -> str:
        message = message.replace(self._address, self.name).strip().partition("\n")[0]
        return re.sub(r"^.*(?:FATAL:|ERROR:|failed:|Failed to connect:)\s*", "", message).strip(".")


class DatabaseTable(Table):
    def __init__(self, database: Database, schema: str, name: str, header: list[str]) -> None:
        self.name, self.header = f"{schema}.{name}", header
        self._database, self._quoted = database, f"{_quoted(schema)}.{_quoted(name)}"
        self._where = ""

    def select_ids(self, column: str, ids: Iterable[int]) -> Self:
        """This table with only the rows whose `column` is among `ids`, as the server filters it."""
        selected = copy.copy(self)
        listed = ",".join(str(int(number)) for number in ids)
        selected._where = (
            f" WHERE {_quoted(self.heading(column))}::numeric::bigint"
            f" IN (SELECT unnest('{{{listed}}}'::bigint[]))"
        )
        return selected

    def _batches(self, places: list[int]) -> Iterator[pl.DataFrame]:
        # As text, every type arrives as an export would have written it, long ids included.
        columns = ", ".join(f"{_quoted(self.header[at])}::text" for at in places)
        return self._database.query(f"SELECT {columns} FROM {self._quoted}{self._where}", self.name)


def database_shelf(uri: str, schema: str | None) -> Shelf:
    """The tables of `schema`, or else of the one schema that holds OMOP's `person`."""
    database = Database(uri)
    tables = _catalogue(database).rows()

    def holding(table: str) -> list[str]:
        return [place for place, name, _ in tables if key(name) == table]

    schemas = sorted({place for place, _, _ in tables})
    if schema is None:
        chosen = holding("person") or schemas
    else:
        alike = [place for place in schemas if place.lower() == schema.lower()]
        chosen = [schema] if schema in schemas else alike
    if len(chosen) != 1:
        absent = "no tables" + (f" in a schema named {schema}" if schema else "")
        raise CohoraError(
            f"{database.name} has {'records in more than one schema' if chosen else absent}. "
            f"Its schemas with tables are: {', '.join(schemas) or 'none'}. Name one in a --map "
            f'file:\n\n[omop]\nschema = "{next(iter(chosen or schemas), "cdm")}"'
        )
    # Sites often keep one vocabulary for all their data sets, in a schema of its own.
    vocabularies = holding("concept")
    shared_schema = vocabularies[0] if len(vocabularies) == 1 else None
    shelf = Shelf(f"{database.name}, schema {chosen[0]},")
    for place, name, header in tables:
        if place == chosen[0] or (
            place == shared_schema
            and key(name) in _VOCABULARY_TABLES
            and chosen[0] not in holding(key(name))
        ):
            shelf.add(name, DatabaseTable(database, place, name, header))
    return shelf


def _catalogue(database: Database) -> pl.DataFrame:
    empty = pl.DataFrame(schema=dict.fromkeys(["schema", "name", "heading"], pl.String))
    columns = pl.concat([empty, *database.query(_CATALOGUE, "the list of tables")])
    return columns.group_by("schema", "name", maintain_order=True).agg("heading")


def _quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'
