import numpy as np
import pytest

from classifiers.levels.limits import Caution, get_decision_threshold
from fuzzy import surface
from fuzzy.rules import build_household_rule_set, build_paper_rule_set
from fuzzy.surface import SHIPPED_SURFACES_DIRECTORY, load_control_surface, run_mamdani_inference


@pytest.mark.parametrize(
    "rule_set",
    [build_paper_rule_set(), *map(build_household_rule_set, map(get_decision_threshold, Caution))],
    ids=["paper", *Caution],
)
def test_shipped_surfaces_match_scikit_fuzzy(rule_set, tmp_path):
    shipped_surface = load_control_surface(rule_set, tmp_path)
    assert not list(tmp_path.iterdir()), (
        f"copy the new surface from {tmp_path} to {SHIPPED_SURFACES_DIRECTORY}"
    )
    grid = np.meshgrid(shipped_surface.violence_nodes[::4], shipped_surface.offence_nodes[::4], indexing="ij")
    np.testing.assert_allclose(
        shipped_surface.scores[::4, ::4], run_mamdani_inference(rule_set, *grid), atol=1e-6
    )


def test_custom_surface_is_cached_and_recomputed_if_corrupt(tmp_path, monkeypatch):
    monkeypatch.setattr(surface, "GRID_STEP_COUNT", 4)
    original = load_control_surface(build_household_rule_set(0.4), tmp_path)
    (path,) = tmp_path.iterdir()
    np.save(path, original.scores + 1)
    assert (load_control_surface(build_household_rule_set(0.4), tmp_path).scores == original.scores + 1).all()
    path.write_bytes(path.read_bytes()[:200])
    assert (load_control_surface(build_household_rule_set(0.4), tmp_path).scores == original.scores).all()
