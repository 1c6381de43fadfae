from classifiers.core.concurrency import map_with_checkpoint


def test_unwritable_checkpoint_loses_no_result(tmp_path):
    (tmp_path / "file").touch()
    assert list(map_with_checkpoint(abs, [-1, -2], tmp_path / "file", "cues")) == [1, 2]
    results = map_with_checkpoint(abs, [-1, -2, -3], tmp_path, "cues")
    assert next(results) == 1
    (tmp_path / "cues.jsonl").unlink()
    (tmp_path / "cues.jsonl").mkdir()
    assert list(results) == [2, 3]
