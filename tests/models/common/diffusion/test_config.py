import pytest

from unhaze.errors import UsageError
from unhaze.training.recipe import load_recipe


@pytest.mark.parametrize(
    ("recipe_name", "key", "value"),
    [
        ("wavediff-r", "training_steps", []),
        ("wavediff-r", "training_steps", [2, 0]),
        ("wavediff-r", "steps", 1001),
        ("wavediff-r", "tile", 127),
        ("wavediff-r", "width", 2),
        ("wavediff-r", "multipliers", []),
        ("wavediff-r", "levels", 0),
        ("wavediff-r", "joint_start", 1),
        ("rshazediff", "stride", 65),
        ("rshazediff", "beta", 1),
        ("rshazediff", "fusion_width", 7),
        ("rshazediff", "reconstruction_start", 0.95),
    ],
)
def test_out_of_range_value_is_rejected_with_its_key(recipe_name, key, value):
    with pytest.raises(UsageError, match=rf"network\.{key}"):
        load_recipe(recipe_name, [f"network.{key}={value}"])
