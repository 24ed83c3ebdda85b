"""Three hospitals' records, apart and together, with ids that no number could be mistaken for."""

import json

import polars as pl

import cohora

SITES = {"Site 1": "north", "Site 2": "south", "Site 3": "73"}
NAMES = sorted(SITES.values())
ID = "PATIENT-"
VISIT = "VISIT-"
# Only one patient has these.
RARE_DRUG, RARE_DOSE = "unobtainium", 987654.25


def write_records(folder, patients):
    tables = dict(cohora.simulate(patients=patients, sites=len(SITES), seed=1))
    rare = tables["medications"].head(1).with_columns(code=pl.lit(RARE_DRUG), value=RARE_DOSE)
    tables["medications"] = pl.concat([tables["medications"], rare])
    home = pl.col("site").first().over("patient_id").replace_strict(SITES)
    tables["visits"] = tables["visits"].with_columns(site=home)
    homes = tables["visits"].select("patient_id", "site")
    for name in (*NAMES, "all"):
        (folder / name).mkdir(parents=True)
        here = homes if name == "all" else homes.filter(site=name)
        for table, rows in tables.items():
            ids = {
                column: prefix + pl.col(column).cast(pl.String)
                for column, prefix in (("patient_id", ID), ("visit_id", VISIT))
                if column in rows
            }
            own = rows.join(here, on="patient_id", how="semi").with_columns(**ids)
            own.write_csv(folder / name / f"{table}.csv")
    return folder


def sent(study):
    """The text of each message in a site's log, but for one that is still being written."""
    log = study / "sent.jsonl"
    lines = log.read_text(encoding="utf-8").split("\n")[:-1] if log.exists() else []
    return [json.dumps(json.loads(line)["message"], separators=(",", ":")) for line in lines]
