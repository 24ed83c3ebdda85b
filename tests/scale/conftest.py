import pytest

import cohora
from cohora.records import buckets, parts, store


@pytest.fixture(scope="session")
def sharded(tmp_path_factory):
    """A small store in many shards."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buckets, "_HELD_EVENTS", 30_000)
        patch.setattr(buckets, "_SHARD_EVENTS", 20_000)
        records = cohora.read(cohora.simulate(600, seed=3), tmp_path_factory.mktemp("sharded"))
    assert len(records.info.shards) > 3
    return records


@pytest.fixture
def in_parts(monkeypatch):
    """Call it, and a small store is worked on in several parts."""
    monkeypatch.setattr(parts, "_LIGHT", 1.5)
    return lambda: monkeypatch.setattr(store, "EVENTS_AT_ONCE", 40_000)
