from pathlib import Path

import pytest

from unhaze.datasets.discovery.filename_matching import FilenameIndex, group_clear_scenes
from unhaze.errors import InputError


def build_index(*names):
    return FilenameIndex(map(Path, names))


def test_reference_is_longest_matching_prefix():
    index = build_index("7.png", "7_1_GT.png", "70.png")
    assert index.find_reference(Path("7_1_0.8.jpg")) == Path("7_1_GT.png")
    assert index.find_reference(Path("7_2.jpg")) == Path("7.png")
    assert index.find_reference(Path("700.jpg")) is None


def test_result_may_have_suffix_but_not_shorter_name():
    index = build_index("7_out.tif", "70.tif", "8.tif", "8_out.tif")
    assert index.find_result(Path("7.png")) == Path("7_out.tif")
    assert index.find_result(Path("8.png")) == Path("8.tif")
    assert index.find_result(Path("8_1.png")) is None


def test_ambiguous_result_is_rejected():
    with pytest.raises(InputError, match=r"7_a\.tif, 7_b\.tif; keep one"):
        build_index("7_a.tif", "7_b.tif").find_result(Path("7.png"))


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        ("Oslo_0 Oslo_1 Rome-2_0", "Oslo Oslo Rome-2"),
        ("chip_1 chip_2", "chip_1 chip_2"),
        ("tile_1_0 tile_1_1 tile_2_0", "tile_1 tile_1 tile_2"),
    ],
)
def test_group_name_ends_at_first_distinct_token(stems, expected):
    paths = [Path(f"{stem}.tif") for stem in stems.split()]
    assert group_clear_scenes(paths) == expected.split()
