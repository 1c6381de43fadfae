import pytest

from classifiers.core.errors import MatineeError
from classifiers.core.files import create_output_file


def test_failure_keeps_the_old_file_and_no_temporary_file(tmp_path):
    (tmp_path / "out.txt").write_text("old")
    with (
        pytest.raises(ZeroDivisionError),
        create_output_file(tmp_path / "out.txt", overwrite=True) as temporary_path,
    ):
        temporary_path.write_text(str(1 / 0))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_concurrently_created_file_is_not_overwritten(tmp_path):
    with pytest.raises(MatineeError, match="exists already"), create_output_file(tmp_path / "out.txt"):
        (tmp_path / "out.txt").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.parametrize("name", ["missing/out.txt", "."])
def test_unwritable_path_is_named_in_the_error(tmp_path, name):
    with (
        pytest.raises(MatineeError, match="Cannot write"),
        create_output_file(tmp_path / name, overwrite=True),
    ):
        pytest.fail("the work should not start")
