"""The controller's and the executor's logic, joined by function calls in place of FLARE."""

import numpy as np
import polars as pl
import pytest
from federation.three_hospitals import ID, NAMES, sent, write_records
from hypothesis import given
from hypothesis.extra import numpy as arrays

import cohora
from cohora import CohoraError
from cohora.federation.answering import Answering
from cohora.federation.choices import Choices
from cohora.federation.leading import Leading, Order
from cohora.federation.messages import decode, encode
from cohora.studies.multisite import checkpoints

SETTINGS = {
    "task": "readmission",
    "multisite": {"weight": 10, "ridge": 300, "folds": 2, "tolerance": 0.01},
    "features": {"max_features": 20},
    "evaluation": {"resamples": 20},
    "report": {"min_count": 3},
}
INTRODUCE = {"step": "introduce", "number": 1, "settings": SETTINGS}
FAILED = '{"step":"failed"}'


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = write_records(tmp_path_factory.mktemp("hospitals"), 300)
    for name in NAMES:
        cohora.read(folder / name, folder / "stores" / name)
    return folder / "stores"


@pytest.fixture
def site(stores, tmp_path):
    def site(name="north", **choices):
        usual = {"name": name, "data": str(stores / name), "out": tmp_path / name, "min_count": 3}
        return Answering(Choices(**usual | choices), b"secret")

    return site


@pytest.fixture
def study(site, tmp_path):
    def study(spoil=None, absent=(), stop_at=None, data=None, **order):
        """`spoil` stands between south and the coordinator, once learning has begun."""
        present = {*NAMES} - {*absent}
        sites = {name: site(name, **(data or {}).get(name, {})) for name in present}

        def send(name, request):
            reply = sites[name].answer(request)
            if spoil and name == "south" and decode(reply)["step"] == "learn":
                spoil(decode(reply), lambda text: leading.inbox.put((name, text)))
            else:
                leading.inbox.put((name, reply))

        order = Order(**{"settings": SETTINGS, "sites": NAMES, "timeout": 600} | order)
        leading = Leading(order, tmp_path / "checkpoints", send)
        run = leading.lead(present, lambda: leading.replies.total() == stop_at)
        return run, leading, sites

    return study


@given(arrays.arrays(np.float64, arrays.array_shapes(min_side=0)))
def test_arrays_travel_exactly(array):
    back = decode(encode({"step": "learn", "within": {"array": array}}))["within"]["array"]
    np.testing.assert_array_equal(back, array, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "[]",
        '{"step":1}',
        "[" * 100_000,
        '{"step":"a","x":{"__array__":"O","shape":[1],"values":[1]}}',
        '{"step":"a","x":{"__array__":"f","shape":[1000000000000],"values":[1]}}',
    ],
    ids=range(7),
)
def test_what_is_not_a_message_is_refused(text):
    with pytest.raises(ValueError, match="not a message"):
        decode(text)


@pytest.mark.slow
def test_each_site_logs_all_that_it_sent_and_gets_its_own_run(study):
    run, leading, sites = study()
    assert "3 of 3 sites learned together." in run.headline
    for name, site in sites.items():
        assert len(sent(site.folder)) == leading.replies[name]
        assert cohora.load(site.folder / "run").patients["predictions"].height


def changed(change):
    return lambda reply, deliver: deliver(encode(reply | {"gradient": change(reply["gradient"])}))


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (changed(lambda gradient: gradient[:, 1:]), "sent a reply that was rejected"),
        (changed(lambda gradient: gradient * np.nan), "sent a reply that was rejected"),
        (lambda reply, deliver: deliver(b"bytes"), "sent a reply that was rejected"),
        (lambda reply, deliver: deliver(FAILED), "failed; its own errors.txt says why"),
        (lambda reply, deliver: deliver(None), "lost its connection"),
        (lambda reply, deliver: None, "did not answer in 0.01 s"),
    ],
)
@pytest.mark.slow
def test_the_others_finish_without_a_site_that_goes_wrong(study, spoil, why):
    run, _, sites = study(spoil, timeout=0.01)
    assert "2 of 3 sites learned together." in run.headline
    assert run.headline[-1] == f"south was left out: it {why}."
    assert not (sites["south"].folder / "run").exists()


@pytest.mark.slow
def test_a_stopped_study_resumes_with_a_site_that_was_absent(study):
    with pytest.raises(CohoraError, match="no checkpoint"):
        study(resume=True)
    with pytest.raises(CohoraError, match="--resume"):
        study(absent=["south"], stop_at=10)
    with pytest.raises(CohoraError, match="no checkpoint"):
        study(resume=True, settings=SETTINGS | {"seed": 1})
    run, _, sites = study(resume=True)
    assert "3 of 3 sites learned together." in run.headline
    assert decode(sent(sites["north"].folder)[0])["step"] == "learn"


def test_a_study_does_not_resume_on_other_records(study, stores):
    with pytest.raises(CohoraError, match="--resume"):
        study(stop_at=12)
    with pytest.raises(CohoraError, match="of north have changed"):
        study(resume=True, data={"north": {"data": str(stores / "south")}})


def test_an_error_stays_at_the_site(site, tmp_path, caplog):
    labels = tmp_path / "labels.csv"
    pl.DataFrame({"patient_id": ["nobody"], "label": [1]}).write_csv(labels)
    here = site(labels=str(labels))
    assert here.answer(encode(INTRODUCE | {"settings": {}})) == FAILED
    assert sent(here.folder) == [FAILED]
    assert ID in (here.folder / "errors.txt").read_text(encoding="utf-8")
    assert ID in caplog.text


@pytest.mark.parametrize("key", ["data", "map", "labels", "split"])
def test_a_request_cannot_choose_a_path(site, stores, key):
    here, settings = site(), SETTINGS | {key: str(stores / "south")}
    assert here.answer(encode(INTRODUCE | {"settings": settings})) == FAILED
    assert f"sets {key}" in (here.folder / "errors.txt").read_text(encoding="utf-8")


def test_a_request_cannot_lower_a_sites_least_count(site):
    assert decode(site().answer(encode(INTRODUCE)))["patients"] > 0
    assert decode(site(min_count=500).answer(encode(INTRODUCE)))["patients"] == 0


def test_what_cannot_be_logged_is_not_sent(site):
    here = site()
    (here.folder / "sent.jsonl").mkdir()
    with pytest.raises(IsADirectoryError):
        here.answer(encode(INTRODUCE))


def test_a_study_never_touches_the_folder_of_another(site, tmp_path):
    (tmp_path / "north/study-9").mkdir(parents=True)
    (tmp_path / "north/study-notes.txt").touch()
    assert [site().folder.name for _ in range(2)] == ["study-10", "study-11"]


@pytest.mark.slow
def test_a_checkpoint_resumes_after_a_setting_was_added(study, tmp_path):
    with pytest.raises(CohoraError, match="--resume"):
        study(stop_at=13)
    (directory,) = (tmp_path / "checkpoints").iterdir()
    state = checkpoints.read(directory)
    del state["settings"]["features"]["who_hierarchy"]
    checkpoints.write(state, directory)

    def add_setting(value):
        return SETTINGS | {"features": SETTINGS["features"] | {"who_hierarchy": value}}

    with pytest.raises(CohoraError, match="no checkpoint"):
        study(resume=True, settings=add_setting(False))
    run, _, sites = study(resume=True, settings=add_setting(True))
    assert "3 of 3 sites learned together." in run.headline
    assert decode(sent(sites["north"].folder)[0])["step"] == "learn"


def test_one_patients_text_is_in_no_message(site, stores, tmp_path):
    secret, directory = "Jo Bloggs 555-0100", tmp_path / "records"
    directory.mkdir()
    planted = {
        "diagnoses": [{"code": secret, "system": "local", "description": "zebra fever"}],
        "labs": [{"unit": secret}, {"value": secret}, {"code": secret}, {"description": secret}],
        "medications": [{"code": secret}, {"unit": secret}],
    }
    for path in (stores.parent / "north").iterdir():
        table = pl.read_csv(path, infer_schema=False)
        rows = [
            table.tail(1).with_columns(**{name: pl.lit(text) for name, text in cells.items()})
            for cells in planted.get(path.stem, [])
        ]
        pl.concat([table, *rows], how="diagonal").write_csv(directory / path.name)
    here = site(data=str(directory))
    features = {"icd": "icd9", "step_hours": 0, "min_patients": 1}
    describe = {"step": "describe", "number": 2, "settings": SETTINGS | {"features": features}}
    assert decode(here.answer(encode(describe)))["features"]["code"]
    onset = INTRODUCE | {"settings": SETTINGS | {"task": "onset:zebra fever"}}
    assert here.answer(encode(onset)) == FAILED
    assert "bloggs" not in "".join(sent(here.folder)).lower()
