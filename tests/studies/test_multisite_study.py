import json
import re

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import cohora
from cohora import CohoraError, CohoraWarning
from cohora.numerics import scheduler
from cohora.studies.multisite.parties import Coordinator, Site

QUICK = {"evaluation.resamples": 20}
SETTINGS = {"evaluation": {"resamples": 20}}
SLOPES = {"north": (2, 1.5), "south": (2, -1.5), "<i>west</i>": (2, 0)}


def hospital(site, patients, slopes=(2, 0)):
    """Plain tables, and labels that follow two results by the site's own `slopes`."""
    rng = np.random.default_rng(list(site.encode()))
    results = rng.normal(size=(patients, 2))
    ids = pl.DataFrame({"patient_id": [f"id-{site}-{n}" for n in range(patients)]})
    day = pl.datetime(2020, 1, 1)
    labs = [
        ids.with_columns(time=day, code=pl.lit(name), value=10 + values, unit=pl.lit("g/L"))
        for name, values in zip(("alpha", "beta"), results.T, strict=True)
    ]
    secret = labs[0].head(3).with_columns(code=pl.lit("secret test"))
    return {
        "visits": ids.with_columns(
            visit_id="v" + pl.col("patient_id"),
            admit_time=day,
            discharge_time=pl.datetime(2020, 1, 3),
            site=pl.lit(site),
        ),
        "labs": pl.concat([*labs, secret]),
        "labels": ids.with_columns(
            label=1 * (rng.random(patients) < expit(results @ slopes - 0.5))
        ),
    }


def together(*hospitals):
    tables = {name: pl.concat(one[name] for one in hospitals) for name in hospitals[0]}
    return tables, tables.pop("labels")


def study(*hospitals, **options):
    tables, labels = together(*hospitals)
    return cohora.multisite(tables, labels=labels, set=QUICK | options.pop("set", {}), **options)


HOSPITALS = {site: hospital(site, 300, slopes) for site, slopes in SLOPES.items()}


def parties(hospitals=HOSPITALS, settings=SETTINGS):
    sites = {}
    for name, one in hospitals.items():
        tables, labels = together(one)
        sites[name] = Site(name, cohora.read(tables), labels=labels)
    return Coordinator(settings, list(sites)), sites


def finish(coordinator, sites, network=None, log=None):
    def answer(name, request):
        reply = sites[name].answer(request)
        if log is not None:
            log.append((name, request, reply))
        return reply

    for _ in scheduler.run(coordinator, list(sites), answer, network or scheduler.Network()):
        pass


def risks(run, site):
    return run.predict(together(HOSPITALS[site])[0])["risk"].to_numpy()


def kept_risks(site):
    """What the site's own run would predict for its patients, without writing its report."""
    return site.outcome.models[site.name][1].risks(site.outcome.X)


@pytest.fixture(scope="module")
def run():
    return study(*HOSPITALS.values())


@pytest.fixture(scope="module")
def federation():
    coordinator, sites = parties()
    network = scheduler.Network(1, 2, "exponential", {"north": 5})
    finish(coordinator, sites, network, log := [])
    return coordinator, sites, log


def test_joint_learning_finds_what_pooling_misses(run):
    auroc = dict(run.tables["metrics"].filter(metric="auroc").select("model", "value").rows())
    assert auroc["joint"] > max(auroc["pooled"] + 0.02, auroc["alone"] - 0.01, 0.8)
    predictions = run.patients["predictions"]
    assert predictions.columns == [
        "patient_id",
        "visit_id",
        "time",
        "model",
        "label",
        "risk",
        "site",
    ]
    assert all(site in patient for patient, site in predictions["patient_id", "site"].rows())
    assert set(run.tables["sites"]["site"]) == set(SLOPES)
    assert "<i>west" not in run.report
    assert "id-north" not in run.report


def test_predict_uses_the_own_sites_model_or_the_shared_one(run, tmp_path):
    saved = cohora.load(run.save(tmp_path / "run"))
    tables, _ = together(HOSPITALS["north"])
    beta = tables["labs"].filter(code="beta").sort("patient_id")["value"]

    def lean(site):
        moved = tables | {"visits": tables["visits"].with_columns(site=pl.lit(site))}
        return np.corrcoef(saved.predict(moved)["risk"], beta)[0, 1]

    assert lean("north") > 0.4
    assert lean("south") < -0.4
    with pytest.warns(CohoraWarning, match="shared model"):
        assert abs(lean("east")) < 0.2
    one = {name: table.filter(patient_id="id-north-0") for name, table in tables.items()}
    assert saved.predict(one)["risk"][0] == risks(run, "north")[0]


def test_a_run_repeats_from_its_settings_whatever_the_order_of_rows(run, tmp_path):
    tables, labels = together(*HOSPITALS.values())
    (tmp_path / "records").mkdir()
    for name, table in tables.items():
        table.reverse().write_csv(tmp_path / "records" / f"{name}.csv")
    labels.write_csv(tmp_path / "labels.csv")
    run.save(tmp_path / "run")
    paths = {"data": tmp_path / "records", "labels": tmp_path / "labels.csv"}
    again = cohora.run(tmp_path / "run", set=paths)
    assert again.patients["predictions"].equals(run.patients["predictions"])


def test_a_federation_gives_the_model_of_one_machine(run, federation):
    coordinator, sites, _ = federation
    for name, site in sites.items():
        assert kept_risks(site) == pytest.approx(risks(run, name), abs=1e-4)
    assert risks(sites["north"].run, "north") == pytest.approx(kept_risks(sites["north"]))
    assert set(sites["north"].run.tables["metrics"]["model"]) == {"alone", "joint"}
    assert not coordinator.run.patients
    assert risks(coordinator.run, "north").std() > 0.1
    assert coordinator.messages["north"] < 300


def test_nothing_sent_is_about_a_few_patients(federation):
    _, _, log = federation
    sent = json.dumps([reply for _, _, reply in log], default=np.ndarray.tolist)
    assert "alpha" in sent
    assert "secret" not in sent
    assert "id-" not in sent
    for name, _, reply in log:
        if reply["step"] == "describe":
            values = HOSPITALS[name]["labs"]["value"].cast(pl.Float32).to_numpy()
            assert not np.isin(reply["features"]["mean"], values).any()
            assert not (reply["features"]["patients"] % 11).any()


def test_a_site_refuses_what_is_unsafe(federation):
    name, request, _ = next(one for one in federation[2] if one[1]["step"] == "learn")
    site = parties({name: HOSPITALS[name]})[1][name]

    def changed(**settings):
        return request | {"settings": request["settings"] | settings}

    for bad, message in [
        (changed(data="elsewhere"), "alone names its files"),
        (changed(learned=["elsewhere"]), "alone names its files"),
        (changed(command="train"), "must be multisite"),
        (changed(evaluation={"test_share": 0.95}, report={"min_count": 1}), "too few"),
        (changed(multisite={"folds": 20}, report={"min_count": 1}), "too few"),
        (request | {"weights": request["weights"][:1]}, "shape"),
        (request | {"step": "rows"}, "step"),
    ]:
        with pytest.raises(CohoraError, match=message):
            site.answer(bad)
    features = dict(request["features"])
    features["code"] = [code.replace("alpha", "secret test") for code in features["code"]]
    asked = np.array(["secret" in code for code in features["code"]])
    gradient = site.answer(request | {"features": features, "target": None})["gradient"]
    assert asked.any()
    assert not gradient[:, asked].any()
    assert gradient[:, ~asked].any()


def test_bad_replies_do_no_harm_and_a_lost_site_comes_back(federation, tmp_path):
    coordinator, sites = parties()
    spoilers = [
        lambda reply: reply | {"gradient": reply["gradient"][:, 1:]},
        lambda reply: reply | {"gradient": reply["gradient"] * np.nan},
        lambda reply: [reply],
    ]
    while not coordinator.done:
        for name, request in coordinator.requests().items():
            reply = sites[name].answer(request)
            if name == "south" and request["step"] == "learn":
                with pytest.raises(CohoraError, match="refused"):
                    coordinator.receive(name, spoilers.pop()(reply))
            else:
                coordinator.receive(name, reply)
    assert not spoilers
    assert sites["south"].run is None
    assert "Lost, and so without a model: south" in coordinator.run.headline[-1]
    coordinator.checkpoint(tmp_path)
    finish(Coordinator.resume(tmp_path), sites)
    south = np.corrcoef(kept_risks(sites["south"]), kept_risks(federation[1]["south"]))
    assert south[0, 1] > 0.9


@pytest.mark.slow
def test_a_study_resumes_from_any_moment_with_restarted_sites(federation, tmp_path):
    coordinator, sites = parties()
    for number in range(1000):
        requests = coordinator.requests()
        if number in (1, 3, 5, 30):
            coordinator.checkpoint(tmp_path)
            coordinator = Coordinator.resume(tmp_path)
            sites = parties()[1] if number == 30 else sites
            continue
        for name, request in requests.items():
            coordinator.receive(name, sites[name].answer(request))
    assert coordinator.done
    assert kept_risks(sites["north"]) == pytest.approx(kept_risks(federation[1]["north"]), abs=1e-4)
    (tmp_path / "checkpoint.safetensors").write_text("spoilt")
    with pytest.raises(CohoraError, match="damaged"):
        Coordinator.resume(tmp_path)


def test_a_tiny_site_sends_no_vector_and_gets_the_shared_model():
    coordinator, sites = parties({"north": HOSPITALS["north"], "tiny": hospital("tiny", 8)})
    finish(coordinator, sites, log=(log := []))
    sent = [reply for name, _, reply in log if name == "tiny"]
    assert [(one["step"], one["patients"]) for one in sent] == [("introduce", 0), ("evaluate", 0)]
    assert sites["tiny"].run.predict(together(hospital("tiny", 8))[0])["risk"].std() > 0.05
    with pytest.raises(CohoraError, match="No site is left"):
        finish(*parties({"tiny": hospital("tiny", 8)}))


def test_small_sites_one_class_no_site_and_a_patient_at_two():
    tiny = [hospital(f"clinic{n}", 7) for n in range(20)]
    well, nowhere, again = hospital("well", 100), hospital("none", 15), hospital("north", 300)
    well["labels"] = well["labels"].with_columns(label=0 * pl.col("label"))
    nowhere["visits"] = nowhere["visits"].with_columns(site=pl.lit(None, pl.String))
    later = pl.col("admit_time", "discharge_time").dt.offset_by("1y")
    again["visits"] = again["visits"].with_columns(
        later, visit_id="w" + pl.col("visit_id"), site=pl.lit("east")
    )
    again["labs"] = again["labs"].with_columns(pl.col("time").dt.offset_by("1y"))
    hospitals = [HOSPITALS["north"], again, well, nowhere, *tiny]
    found = study(
        *[
            one | {"labels": one["labels"].with_columns(one["visits"]["visit_id"])}
            for one in hospitals
        ]
    )
    assert found.tables["sites"]["site"].unique(maintain_order=True).to_list() == [
        "east", "north", "All other small sites"
    ]  # fmt: skip
    assert "clinic" not in found.report.lower().replace("clinical", "")
    assert found.patients["excluded"]["reason"].to_list() == ["No site is recorded"] * 15
    joint = found.patients["predictions"].filter(model="joint")
    assert set(joint.filter(site="east")["patient_id"]) == set(
        joint.filter(site="north")["patient_id"]
    )
    assert 0 < joint.filter(site="well")["risk"].mean() < 0.05


@pytest.mark.slow
def test_test_patients_have_no_say_in_the_model():
    tables, labels = together(*HOSPITALS.values())
    is_test = pl.col("patient_id").str.contains("1$|west")
    split = labels.select(
        "patient_id", split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
    )
    flipped = labels.with_columns(
        label=pl.when(is_test).then(1 - pl.col("label")).otherwise("label")
    )
    runs = [
        cohora.multisite(tables, labels=one, split=split, set=QUICK) for one in (labels, flipped)
    ]
    assert runs[0].patients["predictions"]["risk"].equals(runs[1].patients["predictions"]["risk"])
    assert runs[0].predict(tables).equals(runs[1].predict(tables))
    assert set(runs[0].tables["sites"].filter(site="<i>west</i>")["uses"]) == {"shared"}


def test_another_unit_at_one_site_is_pointed_out():
    south = HOSPITALS["south"]
    south = south | {"labs": south["labs"].with_columns(pl.col("value") * 10)}
    with pytest.warns(CohoraWarning, match="units may differ"):
        finish(*parties({"north": HOSPITALS["north"], "south": south}))


@pytest.mark.parametrize(
    ("sites", "changes", "message"),
    [
        ({"a": 300}, {}, "only one site"),
        ({"a": 9, "b": 9}, {}, "too few patients"),
        ({"a": 300, "b": 300}, {"evaluation.hold_out": "time"}, "does not apply"),
        ({"a": 300, "b": 300}, {"multisite.penalty": "l1"}, "multisite.penalty"),
    ],
)
def test_bad_studies_are_refused(sites, changes, message):
    with pytest.raises(CohoraError, match=message):
        study(*(hospital(*site) for site in sites.items()), set=changes)


def test_the_scenario_plants_each_sites_own_coefficients(tmp_path):
    sim = cohora.simulate(400, tmp_path / "records", sites=2, scenario="different-sites")
    planted = json.loads((tmp_path / "records/truth/planted.json").read_text())
    added = planted["readmission, added at each site"]
    assert sorted(added["copd"]) == pytest.approx([-0.7, 0.7])
    alike = cohora.simulate(400, sites=2).truth["readmission"]["risk"]
    assert sim.truth["readmission"]["risk"].std() > alike.std()


@pytest.mark.real
def test_where_simulated_sites_differ_joint_learning_beats_pooling(data_dir):
    sim = cohora.simulate(4000, scenario="different-sites", seed=1)
    differences = cohora.multisite(sim, task="readmission").tables["differences"]
    assert differences.filter(model="pooled", metric="auroc")["high"].item() < 0


@pytest.mark.real
@pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")
def test_the_small_hospitals_of_eicu(data_dir):
    run = cohora.multisite(data_dir / "eicu-demo", task="mortality")
    auroc = dict(run.tables["metrics"].filter(metric="auroc").select("model", "value").rows())
    assert auroc["joint"] > auroc["alone"] + 0.1
    assert run.tables["sites"]["site"].n_unique() == 1
    assert re.search(r"(\d+) of the \1 sites learned as one party", run.report)
