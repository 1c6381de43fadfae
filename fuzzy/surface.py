"""Compute a rule set's control surface with scikit-fuzzy, and interpolate it to score many films at once."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzy.rules import NOT_RECOMMENDED_TERM, OUTPUT_UNIVERSE, RECOMMENDED_TERM, RuleSet, build_fuzzy_inputs

GRID_STEP_COUNT = 48
"""The number of grid cells on each side of a decision threshold."""
SHIPPED_SURFACES_DIRECTORY = Path(__file__).parent / "surfaces"
"""Precomputed surfaces of `paper`, and of `household` at each caution setting, copied from a cache."""

INPUT_UNIVERSE = np.linspace(0, 1, 1001)


@dataclass(frozen=True)
class ControlSurface:
    """A rule set's fuzzy scores, sampled on a non-uniform grid of the two inputs."""

    violence_nodes: np.ndarray
    offence_nodes: np.ndarray
    scores: np.ndarray
    """Shape (violence nodes, offence nodes)."""

    def interpolate_scores(self, violence: np.ndarray, offensive: np.ndarray) -> np.ndarray:
        """Return the fuzzy score for each pair of inputs. Bilinear interpolation preserves monotonicity.

        Raises `ValueError` if an input is NaN or outside 0-1.
        """
        row, row_fraction = _locate_cells(self.violence_nodes, violence)
        column, column_fraction = _locate_cells(self.offence_nodes, offensive)
        lower_row = (
            self.scores[row, column] * (1 - column_fraction) + self.scores[row, column + 1] * column_fraction
        )
        upper_row = (
            self.scores[row + 1, column] * (1 - column_fraction)
            + self.scores[row + 1, column + 1] * column_fraction
        )
        return lower_row * (1 - row_fraction) + upper_row * row_fraction


def load_control_surface(rule_set: RuleSet, cache_directory: Path) -> ControlSurface:
    """Load the surface of `rule_set`. If it is not shipped, compute it once into `cache_directory`."""
    violence, offence = (
        _build_grid_nodes(rule_set.violence.crossover),
        _build_grid_nodes(rule_set.offence.crossover),
    )
    digest = hashlib.sha256(f"{rule_set} {GRID_STEP_COUNT}".encode()).hexdigest()[:12]
    path = cache_directory / f"surface-{digest}.npy"
    shipped_path = SHIPPED_SURFACES_DIRECTORY / path.name
    try:
        scores = np.load(shipped_path if shipped_path.exists() else path)
    except OSError, ValueError, EOFError:
        scores = run_mamdani_inference(rule_set, *np.meshgrid(violence, offence, indexing="ij"))
        temporary_path = path.with_suffix(f".{os.urandom(4).hex()}.npy")
        np.save(temporary_path, scores)
        temporary_path.replace(path)
    return ControlSurface(violence, offence, scores)


def _build_grid_nodes(crossover: float) -> np.ndarray:
    """Return grid nodes in 0-1. One is at `crossover`, so interpolation cannot shift the threshold."""
    # The nodes are densest around `crossover`, where the surface is steepest.
    offsets = np.linspace(0, 1, GRID_STEP_COUNT + 1) ** 1.5
    return np.concatenate([crossover * (1 - offsets[:0:-1]), crossover + (1 - crossover) * offsets])


def _locate_cells(nodes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the grid cell that contains each value, and the 0-1 position within it."""
    if not np.all((values >= 0) & (values <= 1)):
        raise ValueError("Fuzzy inputs must be numbers from 0 to 1.")
    cell_indices = np.minimum(np.searchsorted(nodes, values, side="right") - 1, len(nodes) - 2)
    return cell_indices, (values - nodes[cell_indices]) / (nodes[cell_indices + 1] - nodes[cell_indices])


def run_mamdani_inference(rule_set: RuleSet, violence: np.ndarray, offensive: np.ndarray) -> np.ndarray:
    """Return the centroid score, 1-100, for each pair of elements of `violence` and `offensive`.

    The control system is built on every call because it stores its inputs on shared objects, and is therefore
    not thread-safe.
    """
    # Imported lazily: the import is slow, and the shipped surfaces do not need it.
    from skfuzzy import control

    score = control.Consequent(OUTPUT_UNIVERSE, "score", defuzzify_method="centroid")
    for outcome in (RECOMMENDED_TERM, NOT_RECOMMENDED_TERM):
        score[outcome.name] = outcome.compute_membership(OUTPUT_UNIVERSE)
    terms = {}
    for term_pair in (rule_set.violence, rule_set.offence):
        for term in (term_pair.high, term_pair.low):
            variable = control.Antecedent(INPUT_UNIVERSE, term.variable)
            variable[term.name] = term.compute_membership(INPUT_UNIVERSE)
            terms[term] = variable[term.name]
    rules = []
    for rule in rule_set.rules:
        first_term, second_term = terms[rule.first], terms[rule.second]
        condition = first_term & second_term if rule.joiner == "and" else first_term | second_term
        rules.append(control.Rule(condition, score[rule.outcome.name], label=rule.name))
    # With the default options, a system in which no rule fires returns no output, or its previous output.
    simulation = control.ControlSystemSimulation(control.ControlSystem(rules), cache=False, lenient=False)
    simulation.inputs(build_fuzzy_inputs(violence, offensive))
    simulation.compute()
    return np.asarray(simulation.output["score"])
