"""The phenotype study claims only structure that utilisation does not explain."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from hospital import read
from scipy import sparse

import cohora
from cohora.numerics.permutation import assign_strata, permute_within_strata, sample_fixed_margins

QUICK = {"phenotypes.resamples": 5, "phenotypes.depth": 2, "phenotypes.branching": 5}
RATES = 0.3 / np.arange(1, 41) ** 0.7


def simulate_independent_codes(seed, kind="bernoulli", patient_count=1500):
    """Events whose codes are drawn independently at each of a patient's visits."""
    rng = np.random.default_rng(seed)
    patients = np.repeat(np.arange(patient_count), rng.geometric(0.2, patient_count))
    days = np.datetime64("2012-01-01") + rng.integers(3000, size=len(patients))
    if kind == "multinomial":
        visits = np.repeat(np.arange(len(patients)), rng.integers(1, 8, len(patients)))
        codes = rng.choice(len(RATES), len(visits), p=RATES / RATES.sum())
    else:
        intensity = rng.lognormal(0, 0.6 * (kind == "intensity"), patient_count)[patients, None]
        visits, codes = (rng.random((len(patients), len(RATES))) < RATES * intensity).nonzero()
    events = pl.DataFrame({"patient_id": patients[visits], "time": days[visits], "code": codes})
    return events.with_columns(code=pl.format("local {}", "code"))


def assert_no_finding(run):
    assert "no structure beyond utilisation was found" in run.headline[0]
    assert run.headline[0] in run.report
    assert "main divide" not in run.report
    assert run.tables["negative_control"]["pairs_exceeding"].item() == 0
    assert not {"pairs", "associations"} & run.tables.keys()


@pytest.mark.parametrize(
    ("kind", "seed"),
    [*(("bernoulli", seed) for seed in range(5)), ("multinomial", 5), ("intensity", 6)],
)
def test_independent_codes_have_no_structure(kind, seed):
    events = simulate_independent_codes(seed, kind)
    assert_no_finding(cohora.phenotypes(read({"events": events}), seed=seed, set=QUICK))


def test_sex_and_age_bands_are_no_structure():
    rng = np.random.default_rng(0)
    patients = pl.DataFrame(
        {
            "patient_id": range(1500),
            "sex": rng.choice(["female", "male"], 1500),
            "birth_date": np.datetime64("1930-01-01") + rng.integers(20_000, size=1500),
        }
    )
    records = read({"events": simulate_independent_codes(0), "patients": patients})
    include = {"phenotypes.include": "other,demographics"}
    assert_no_finding(cohora.phenotypes(records, set=QUICK | include))


def test_the_coding_era_is_no_structure():
    events = simulate_independent_codes(0).with_columns(pl.col("code").str.slice(6).cast(int))
    icd9 = pl.Series(["401.9", "250.00", "414.01", "530.81", "272.4", "496"])
    icd10 = pl.Series(["I48.0", "N18.3", "F32.9", "E66.9", "D64.9", "G47.33"])
    events = events.filter(pl.col("code") < 6)
    code = pl.when(pl.col("patient_id") % 2 == 0).then("ICD9CM/" + icd9.gather(events["code"]))
    events = events.with_columns(code=code.otherwise("ICD10CM/" + icd10.gather(events["code"])))
    assert_no_finding(cohora.phenotypes(read({"events": events}), set=QUICK))


def test_a_syndrome_is_named_though_the_first_level_is_utilisation():
    events, rng = simulate_independent_codes(0), np.random.default_rng(1)
    affected = events.unique("patient_id", maintain_order=True).filter(pl.col("patient_id") < 150)
    syndrome = [
        affected.filter(rng.random(affected.height) < 0.7).with_columns(code=pl.lit(code))
        for code in ("rash", "fever")
    ]
    run = cohora.phenotypes(read({"events": pl.concat([events, *syndrome])}), set=QUICK)
    assert run.tables["associations"].select("first", "second").rows() == [("fever", "rash")]
    assert "fever" in run.headline[0]
    assert "main divide" not in run.report


def test_fixed_margin_samples_are_uniform_and_keep_the_margins():
    # Three rows with one column each have six arrangements; the fourth row is its own stratum.
    matrix = sparse.csr_array(np.vstack([np.eye(3), [1, 1, 0]]))
    samples = sample_fixed_margins(matrix, np.array([0, 0, 0, 1]), 1200, np.random.default_rng(0))
    counts = Counter(tuple(sample.toarray().argmax(axis=1)) for sample in samples)
    assert len(counts) == 6
    assert all(160 < count < 240 for count in counts.values())
    rng = np.random.default_rng(1)
    dense, strata = rng.random((101, 12)) < 0.4, rng.integers(3, size=101)
    (sample,) = sample_fixed_margins(sparse.csr_array(dense), strata, 1, rng)
    permuted = sample.toarray()
    assert permuted.max() == 1
    assert (permuted != dense).mean() > 0.3
    assert np.array_equal(permuted.sum(axis=1), dense.sum(axis=1))
    for stratum in range(3):
        assert np.array_equal(*(rows[strata == stratum].sum(axis=0) for rows in (permuted, dense)))


def test_strata_merge_sparse_values_but_never_groups():
    groups, values = np.array([0] * 7 + [1] * 2), np.array([1, 1, 2, 3, 4, 4, 9, 1, 9])
    strata = assign_strata(groups, values, min_size=2)
    assert np.unique(strata, return_inverse=True)[1].tolist() == [0, 0, 1, 1, 2, 2, 2, 3, 3]
    permutation = permute_within_strata(strata, np.random.default_rng(0))
    assert sorted(permutation) == list(range(9))
    assert np.array_equal(strata[permutation], strata)
