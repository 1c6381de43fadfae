import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.core.types import ContentCategory
from classifiers.levels.ensemble import BLOCK_WIDTHS, compute_probability_table
from classifiers.levels.model import load_level_weights
from classifiers.levels.scale import CATEGORY_INDEX, LIMIT_THRESHOLDS, MAX_LEVEL, compute_level_ranges


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.sampled_from(["poster", "description"]), st.floats(3, 7))
def test_the_fright_probability_falls_at_every_limit_and_agrees_with_the_range(block, level):
    table = compute_probability_table(
        {block: np.full(BLOCK_WIDTHS[block], level)}, load_level_weights().tensors
    )
    fright = table[CATEGORY_INDEX[ContentCategory.FRIGHT]]
    assert (np.diff(fright) < 0).all()

    low, high = compute_level_ranges(table, np.full(len(ContentCategory), 0.05))[
        CATEGORY_INDEX[ContentCategory.FRIGHT]
    ]
    assert low <= fright.sum() <= high
    assert (fright[:MAX_LEVEL][low >= LIMIT_THRESHOLDS] > 0.9).all()
    assert (fright[:MAX_LEVEL][high <= LIMIT_THRESHOLDS] < 0.1).all()
