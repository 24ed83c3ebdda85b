import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cohora import CohoraError, output


def put(out, text, overwrite=False, fail=False):
    with output.new_folder(out, overwrite) as draft:
        (draft / "a.txt").write_text(text, encoding="utf-8")
        if fail:
            raise OSError("No space left on device")


def held(out):
    return (out / "a.txt").read_text(encoding="utf-8")


def test_our_own_output_is_replaced_only_when_asked(tmp_path):
    put(tmp_path / "out", "old")
    with pytest.raises(CohoraError, match="--overwrite"):
        put(tmp_path / "out", "new")
    put(tmp_path / "out", "new", overwrite=True)
    assert held(tmp_path / "out") == "new"


def test_a_failure_leaves_the_earlier_output_and_nothing_else(tmp_path):
    put(tmp_path / "out", "old")
    with pytest.raises(OSError, match="No space"):
        put(tmp_path / "out", "new", overwrite=True, fail=True)
    assert held(tmp_path / "out") == "old"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_users_files_are_never_replaced(tmp_path):
    put(tmp_path / "out", "old")
    (tmp_path / "out/notes.txt").write_text("mine", encoding="utf-8")
    with pytest.raises(CohoraError, match=r"notes\.txt, which cohora did not write"):
        put(tmp_path / "out", "new", overwrite=True)
    with pytest.raises(CohoraError, match="never replaced"):
        put(tmp_path, "new", overwrite=True)
    with pytest.raises(CohoraError, match="never replaced"):
        output.check_file(tmp_path / "out/notes.txt", True, "patient_id,risk")
    with pytest.raises(CohoraError, match="holds the input"):
        output.check_folder(tmp_path / "out", True, [tmp_path / "out/a.txt"])


def test_an_empty_folder_is_filled(tmp_path):
    put(tmp_path, "new")
    assert held(tmp_path) == "new"


def test_a_second_writer_leaves_the_first_writers_staging_directory_alone(tmp_path):
    with output.new_folder(tmp_path / "out", overwrite=True) as staging:
        (staging / "early.txt").write_text("first", encoding="utf-8")
        put(tmp_path / "out", "second", overwrite=True)
        (staging / "late.txt").write_text("first", encoding="utf-8")
    assert {path.name for path in (tmp_path / "out").glob("*.txt")} == {"early.txt", "late.txt"}
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("overwrite", [True, False])
@pytest.mark.parametrize("initial_state", ["absent", "empty"])
def test_concurrent_writers_leave_one_whole_output(tmp_path, overwrite, initial_state):
    out, writer_count = tmp_path / "out", 6
    if initial_state == "empty":
        out.mkdir()
    barrier = threading.Barrier(writer_count, timeout=60)

    def write_output(writer):
        try:
            with output.new_folder(out, overwrite) as staging:
                for index in range(20):
                    (staging / f"{writer}-{index}.txt").touch()
                barrier.wait()
        except CohoraError:
            return False
        return True

    with ThreadPoolExecutor(writer_count) as pool:
        success_count = sum(pool.map(write_output, range(writer_count)))
    names = [path.name for path in out.glob("*.txt")]
    assert (len(names), len({name[0] for name in names})) == (20, 1)
    assert success_count == (writer_count if overwrite else 1)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_file_that_appears_during_the_write_is_not_replaced_without_overwrite(tmp_path):
    def write_during_race():
        with output.new_file(tmp_path / "risks.csv", False, "risk") as staged:
            staged.write_text("risk\n1", encoding="utf-8")
            (tmp_path / "risks.csv").write_text("risk\n2", encoding="utf-8")

    with pytest.raises(CohoraError, match="--overwrite"):
        write_during_race()
    assert (tmp_path / "risks.csv").read_text(encoding="utf-8") == "risk\n2"
