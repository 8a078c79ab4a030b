import pytest

from unhaze.cli.option_names import rewrite_keywords, rewrite_record


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("pass `offset=-0.1` or `offset=0`", "pass --offset -0.1 or --offset 0"),
        ("pass `overwrite=True`", "pass --overwrite"),
        ("`haze_map=` and `creation_options=`", "--haze-map and --co"),
        ('`bands=["red", "green"]`, `level="toa"`', "--bands red,green, --level toa"),
        (
            "run `gdal_translate -ot Float32` on a=1.tif",
            "run `gdal_translate -ot Float32` on a=1.tif",
        ),
    ],
)
def test_keywords_become_options(message, expected):
    assert rewrite_keywords(message) == expected


def test_record_keeps_paths_and_rewrites_messages():
    record = [{"input": "`a=1`.tif", "bands": [{"scaling_source": "`scale=`", "scale": 2}]}]
    expected = [{"input": "`a=1`.tif", "bands": [{"scaling_source": "--scale", "scale": 2}]}]
    assert rewrite_record(record) == expected
