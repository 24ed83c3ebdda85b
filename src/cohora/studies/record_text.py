"""The strings in a store, and the number of patients behind each, for the disclosure policy."""

import copy
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from cohora import codes
from cohora.codes.tables import other_titles, titles
from cohora.disclosure.text import select_phrases, split_words
from cohora.records import Records

_TEXT_COLUMNS = ("text_value", "unit", "site")
# Format 1 did not count the patients behind a description, and these sources take it from rows.
_ROW_DESCRIPTION_SOURCES = ("Plain tables", "FHIR", "OMOP")
_CODE = pl.col("code")
_BARE_CODE = _CODE.str.replace(r"^[^/]*/+", "")


def drop_rare_descriptions(records: Records, min_count: int) -> Records:
    """Return `records` without the descriptions that fewer than `min_count` patients share.

    Names then fall back on the official name or the code, and need no redaction.
    """
    if min_count == 1:
        return records
    is_shared = _get_description_patients(records).fill_null(min_count) >= min_count
    view = copy.copy(records)
    view.codes = records.descriptions.select("code", pl.when(is_shared).then("description"))
    return view


@dataclass(frozen=True)
class StoreText:
    """Implements `cohora.disclosure.text.RecordText`."""

    records: Records
    settings_text: Sequence[str] = ()
    """Strings that the user typed, such as the code of a rare condition."""

    def count_patients(self, words: Collection[str], limit: int) -> pl.DataFrame:
        labels = select_phrases(self._list_code_labels(words), words)
        counts = pl.DataFrame(schema={"phrase": pl.String, "patients": pl.Int64})
        for shard in self.records.info.shards:
            shared = counts.filter(pl.col("patients") >= limit)
            events = pl.scan_parquet(self.records.folder / shard, glob=False)
            counts = pl.concat([counts, _count_in_shard(events, labels, words, shared)])
            # A patient is in one shard, so counts of distinct patients add up.
            counts = counts.group_by("phrase").sum()
        listed = select_phrases(self._list_counted_text(), words).select(counts.columns)
        return (
            pl.concat([counts, listed])
            .group_by("phrase")
            .max()
            .with_columns(
                is_code=pl.col("phrase").is_in(labels.filter("is_code")["phrase"].implode())
            )
        )

    def find_public_phrases(self, words: Collection[str]) -> Iterable[str]:
        # Tables shorten a comorbidity's title to what stands before its parenthesis.
        shortened = other_titles().with_columns(pl.col("name").str.replace(r" \(.*", ""))
        official = pl.concat([titles(), other_titles(), shortened]).select(text="name")
        typed = (" ".join(split_words(text)) for text in self.settings_text)
        return [*select_phrases(official, words)["phrase"], *typed]

    def _list_code_labels(self, words: Collection[str]) -> pl.DataFrame:
        """Return `code, text, is_code`: each string that a patient has by having that `code`."""
        stored, concepts = self.records.descriptions, self.records.concepts
        is_icd = _CODE.str.contains("^ICD(?:9|10)")
        in_dictionary = _get_description_patients(self.records).is_null()
        related = concepts.filter(pl.col("relation") != "domain")
        plain = [
            stored.filter(~is_icd).select("code", text=_BARE_CODE),
            stored.filter(in_dictionary).select("code", text="description"),
            related.select("code", text="name"),
        ]
        # A vocabulary's code, unlike its number alone, is in no report by coincidence.
        in_vocabulary = ~is_icd & _CODE.str.contains(r"^[^/]+/(?:[^/].*)?\d")
        full_codes = [
            stored.filter(in_vocabulary).select("code", text="code"),
            related.filter(~pl.col("target").str.starts_with("ICD")).select("code", text="target"),
        ]
        labels = pl.concat(
            pl.concat(parts).with_columns(is_code=is_code)
            for parts, is_code in ((plain, False), (full_codes, True))
        )
        members = _list_icd_members(stored.filter(is_icd)["code"])
        aliases = related.filter(pl.col("target").str.starts_with("ICD")).select("code", "target")
        alias_members = _list_icd_members(aliases["target"]).rename({"code": "target"})
        members = pl.concat([members, aliases.join(alias_members, on="target").drop("target")])
        # Only a code whose last word is in the report can be named there.
        last_word = pl.col("member").str.extract(r"(\w+)$").str.to_lowercase()
        members = members.filter(last_word.is_in(list(words)))
        if members.is_empty():
            return labels
        bare = pl.col("member").str.replace("^[^/]*/", "")
        named = members.with_columns(name=codes.names(members["member"]))
        spellings = [pl.col("member"), pl.format("{} [{}]", "name", bare)]
        return pl.concat(
            [labels, *(named.select("code", text=text, is_code=True) for text in spellings)]
        )

    def _list_counted_text(self) -> pl.DataFrame:
        """Return `text, patients` for the strings that are not in the events."""
        info = self.records.info
        descriptions = self.records.descriptions.select(
            text="description", patients=_get_description_patients(self.records).cast(pl.Int64)
        )
        rows = [
            *(pair for problem in info.problems for pair in problem.values.items()),
            # Only the rows of a table are counted, which bound its patients.
            *((table.table, table.rows) for table in info.tables if table.rows),
        ]
        return pl.concat(
            [descriptions.drop_nulls(), pl.DataFrame(rows, descriptions.schema, orient="row")]
        )


def _get_description_patients(records: Records) -> pl.Expr:
    """Return the patients who share a row's description of `Records.descriptions`, or null."""
    info = records.info
    if info.format_version == 1 and info.source in _ROW_DESCRIPTION_SOURCES and not info.simulated:
        return pl.col("description_patients").fill_null(0)
    return pl.col("description_patients")


def _list_icd_members(stored: pl.Series) -> pl.DataFrame:
    """Return `code, member`: each code itself, its translations, and the ancestors of these."""
    translations = [stored]
    if all(stored.str.starts_with(system).any() for system in ("ICD9CM/", "ICD10CM/")):
        translations += [codes.translate(stored, "ICD9CM"), codes.translate(stored, "ICD10CM")]
    direct = pl.concat(pl.DataFrame({"code": stored, "member": member}) for member in translations)
    above = direct.join(codes.ancestors(direct["member"]), left_on="member", right_on="code")
    return pl.concat([direct, above.select("code", member="ancestor")]).unique()


def _count_in_shard(
    events: pl.LazyFrame, labels: pl.DataFrame, words: Collection[str], shared: pl.DataFrame
) -> pl.DataFrame:
    """Return `phrase, patients` for one shard, without the phrases already known to be `shared`."""
    values = pl.collect_all(events.select(text=pl.col(name).unique()) for name in _TEXT_COLUMNS)
    lookups = {
        "code": labels.select("phrase", text="code"),
        **{
            name: select_phrases(texts, words)
            for name, texts in zip(_TEXT_COLUMNS, values, strict=True)
        },
    }
    pairs = [pl.LazyFrame(schema={"phrase": pl.String, "subject_id": pl.Int64})]
    for name, lookup in lookups.items():
        if (pending := lookup.join(shared, on="phrase", how="anti")).height:
            rows = events.filter(pl.col(name).is_in(pending["text"].implode()))
            distinct = rows.select("subject_id", text=name).unique()
            pairs.append(distinct.join(pending.lazy(), on="text").select("phrase", "subject_id"))
    patients = pl.col("subject_id").n_unique().cast(pl.Int64)
    return pl.concat(pairs).group_by("phrase").agg(patients=patients).collect()
