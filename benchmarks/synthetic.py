"""The sequence models on simulated data whose structure is known.

Gaps: a flare raises the risk, and its effect fades with the days since it, not with the visits
since it. Intervals are from a paired bootstrap of the test patients.

Memories: a slow wave with regular spikes, 150 steps in and 50 out. DM-GRN's forecast from each
memory alone is regressed on the true wave and the true spikes; a slope of 1 means that the memory
carries all of that part, and 0 none of it. `low` and `high` are the range over the seeds.
"""

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from cohora.models import CATALOGUE, DMGRN, SequenceForecaster
from cohora.nn import Sequences

TRAIN, TEST, RESAMPLES = 3000, 3000, 500
TIME_AWARE = ("tlstm", "tlstm2", "mf1lstm", "mf2lstm", "grud", "transformer")
FADES_IN_DAYS = 60
PAST, FUTURE, SIGNALS, SEEDS = 150, 50, 800, 3


def flares(count: int, rng: np.random.Generator) -> tuple[Sequences, np.ndarray, np.ndarray]:
    """Histories in which code 0 is a flare; their labels; and their true log-odds."""
    visits = [rng.random((length, 10)) < 0.3 for length in rng.integers(3, 11, count)]
    gaps = [np.r_[0, rng.lognormal(np.log(30), 1.5, len(each) - 1)] for each in visits]
    burden = [
        each[:-1, 0] @ np.exp((days.cumsum() - days.sum())[:-1] / FADES_IN_DAYS)
        for each, days in zip(visits, gaps, strict=True)
    ]
    truth = 4 * np.array(burden) - 2
    return Sequences.from_arrays(visits, gaps), rng.random(count) < expit(truth), truth


def aurocs(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """One for each row of both."""
    cases, controls = labels.sum(axis=1), (~labels).sum(axis=1)
    return ((rankdata(scores, axis=1) * labels).sum(axis=1) / cases - (cases + 1) / 2) / controls


def gap_rows() -> list[dict]:
    rng = np.random.default_rng(0)
    (X, y, _), (test, labels, truth) = flares(TRAIN, rng), flares(TEST, rng)
    # The first sample is the test patients as they are.
    samples = np.vstack([np.arange(TEST), rng.integers(TEST, size=(RESAMPLES, TEST))])
    found = {"The true risk": aurocs(labels[samples], truth[samples])}
    models = {
        CATALOGUE[name].title: CATALOGUE[name].load()() for name in ("lstm", "dmgrn", *TIME_AWARE)
    }
    for name in ("tlstm", "mf1lstm"):
        models[f"{CATALOGUE[name].title}, decay alone"] = CATALOGUE[name].load()(gap_input=False)
    for title, model in models.items():
        scores = model.set_params(device="cpu").fit(X, y).decision_function(test)
        found[title] = aurocs(labels[samples], scores[samples])

    def row(way: str, values: np.ndarray, unit: str) -> dict:
        low, high = np.quantile(values[1:], [0.025, 0.975])
        return _row("Risk that fades with the days since a flare", way, values[0], unit, low, high)

    titles = list(models)[2:]
    return [row(way, values, "AUROC") for way, values in found.items()] + [
        row(f"{way} minus LSTM", found[way] - found["LSTM"], "AUROC gain") for way in titles
    ]


def periodic(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(count, steps) each: the noisy signal, its slow wave, and its spikes."""
    steps = np.arange(PAST + FUTURE)
    size, height = rng.uniform(0.5, 1.5, (2, count, 1))
    wave = size * np.sin(2 * np.pi * (steps / 50 + rng.random((count, 1))))
    spikes = 1.5 * height * ((steps + rng.integers(5, size=(count, 1))) % 5 == 0)
    return wave + spikes + rng.normal(0, 0.05, wave.shape), wave, spikes


def memory_figures(seed: int) -> dict[tuple[str, str], float]:
    rng = np.random.default_rng(seed)
    (train, _, _), (test, wave, spikes) = periodic(SIGNALS, rng), periodic(200, rng)
    model = DMGRN(hidden=32, dropout=0, learning_rate=0.02, epochs=10, patience=0, device="cpu")
    forecaster = SequenceForecaster(model, random_state=seed)
    forecaster.fit(train[:, :PAST, None], train[:, PAST:])
    past = test[:, :PAST, None]
    figures = {("Forecast from both memories", "R²"): forecaster.score(past, test[:, PAST:])}
    parts = np.column_stack([_centred(part[:, PAST:]) for part in (wave, spikes)])
    memories = np.array(forecaster.memories(past))
    for at, memory in enumerate(("short", "long")):
        name = f"{memory.title()}-term memory"
        slopes = np.linalg.lstsq(parts, _centred(forecaster.predict(past, memory=memory)))[0]
        figures[f"{name}: trend carried", "slope"] = slopes[0]
        figures[f"{name}: spikes carried", "slope"] = slopes[1]
        # 0 for a memory that drifts smoothly, and 1 for one whose steps are unrelated.
        values = memories[:, at]
        roughness = np.diff(values, axis=1).var(axis=1).sum() / (2 * values.var(axis=1).sum())
        figures[f"{name}: change from step to step", "share of variance"] = roughness
    return figures


def memory_rows() -> list[dict]:
    runs = [memory_figures(seed) for seed in range(SEEDS)]
    work = f"DM-GRN on a wave with spikes, {PAST} steps in and {FUTURE} out"
    found = {key: [run[key] for run in runs] for key in runs[0]}
    return [
        _row(work, way, np.mean(values), unit, min(values), max(values))
        for (way, unit), values in found.items()
    ]


def _centred(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)).ravel()


def _row(work: str, way: str, value: float, unit: str, low: float, high: float) -> dict:
    figures = {"value": float(value), "low": float(low), "high": float(high)}
    return {"work": work, "way": way, "unit": unit, **figures}


def measure() -> list[dict]:
    return gap_rows() + memory_rows()
