import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from cohora.errors import CohoraError
from cohora.models.clustering import StableClusters


def blobs(sizes, seed, apart=8.0):
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(len(truth), 6)) + apart * np.eye(6)[truth], truth


@pytest.mark.parametrize("sizes", [(150, 40), (300, 100, 40), (200, 150, 100, 60, 30)])
def test_finds_groups_of_unequal_size(sizes):
    points, truth = blobs(sizes, 0)
    found = StableClusters().fit(points)
    assert found.structured_
    assert np.array_equal(found.labels_, truth)
    assert found.stability_.min() > 0.9


def test_keeps_a_long_group_whole():
    rng = np.random.default_rng(1)
    truth = np.repeat([0, 1], [600, 200])
    points = rng.normal(size=(800, 2)) * np.where(truth[:, None], 1, [8, 1])
    points[:, 1] += 12 * truth
    assert adjusted_rand_score(truth, StableClusters().fit(points).labels_) > 0.97


@pytest.mark.parametrize("patients", [100, 2000])
@pytest.mark.parametrize("shape", ["round", "long", "skewed", "flat", "heavy"])
def test_one_blob_of_any_shape_is_one_cluster(shape, patients):
    rng = np.random.default_rng(2)
    points = {
        "round": rng.normal(size=(patients, 10)),
        "long": rng.normal(size=(patients, 3)) * [10, 1, 1],
        "skewed": rng.lognormal(size=(patients, 2)),
        "flat": rng.random((patients, 2)) * [4, 1],
        "heavy": rng.standard_t(2, (patients, 4)),
    }[shape]
    found = StableClusters().fit(points)
    assert (found.k_, found.structured_) == (1, False)


def test_a_stable_cut_through_one_blob_is_not_structure():
    points = np.random.default_rng(3).normal(size=(500, 2)) * [10, 1]
    found = StableClusters(k=2).fit(points)
    assert found.stability_.min() > 0.85
    assert (found.k_, found.structured_) == (2, False)


def test_groups_that_only_one_seed_sees_are_not_kept():
    rng = np.random.default_rng(4)
    views = [blobs((150, 150), 4)[0], rng.normal(size=(300, 3)), rng.normal(size=(300, 3))]
    assert StableClusters().fit(views).k_ == 1


def test_a_saved_consensus_assigns_as_it_did(tmp_path):
    views = [blobs((90, 60, 50), seed)[0] * scale for seed, scale in enumerate((1, 100))]
    found = StableClusters().fit(views)
    found.save(tmp_path / "clusters")
    loaded = StableClusters.load(tmp_path / "clusters")
    assert (loaded.k_, loaded.structured_) == (3, True)
    assert np.array_equal(loaded.predict(views), found.labels_)
    assert loaded.predict([view[-1:] for view in views]) == found.labels_[-1]
    with pytest.raises(CohoraError, match="columns"):
        loaded.predict(views[0])


def test_identical_patients_are_one_cluster():
    assert StableClusters().fit(np.ones((40, 3))).k_ == 1
    with pytest.raises(CohoraError, match="only 1 distinct"):
        StableClusters(k=2).fit(np.ones((40, 3)))


@pytest.mark.parametrize("points", [[], [1, 2], [[np.nan]], [np.ones((3, 2)), np.ones((4, 2))]])
def test_refuses_what_is_no_embedding(points):
    with pytest.raises(CohoraError, match="finite numbers"):
        StableClusters().fit(points)
