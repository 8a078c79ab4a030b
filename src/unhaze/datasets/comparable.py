"""Checks that two scenes can be compared sample by sample."""

from contextlib import ExitStack
from dataclasses import replace
from math import isclose
from pathlib import Path

from unhaze.errors import InputError
from unhaze.io.open_scene import open_scene
from unhaze.scene.options import ReadOptions
from unhaze.scene.scene import Scene
from unhaze.spectral.band import Radiometry

# Relative. Equivalent bands of two sensors differ by less, and red and green by more.
WAVELENGTH_TOLERANCE = 0.06


def open_result(path: str | Path, source: Scene, options: ReadOptions) -> Scene:
    """Open a dehazed copy of `source`, which was read with `options`, for the caller to close.

    Raises:
        InputError: The file is unreadable, or is not comparable with `source`.
    """
    # `mask` and `resolution` apply to a product, not to the raster that was written from it.
    result_options = replace(options, mask=None, resolution=None)
    with ExitStack() as stack:
        result = stack.enter_context(open_scene(path, result_options))
        require_comparable(result, source)
        stack.pop_all()
    return result


def require_comparable(first: Scene, second: Scene) -> None:
    """Raise `InputError` unless the scenes have the same shape, units and band wavelengths."""
    checks = (
        (_describe_shape, "resample one to the other's grid"),
        (_describe_units, "use the same scale and offset"),
    )
    for describe_scene, remedy in checks:
        first_description = describe_scene(first)
        second_description = describe_scene(second)
        if first_description != second_description:
            raise InputError(
                f"{first.name} is {first_description} but {second.name} is {second_description};"
                f" {remedy}"
            )
    index_pairs = zip(first.reflective_indexes, second.reflective_indexes, strict=True)
    for first_index, second_index in index_pairs:
        first_nm = first.bands[first_index].wavelength or 0
        second_nm = second.bands[second_index].wavelength or 0
        if not isclose(first_nm, second_nm, rel_tol=WAVELENGTH_TOLERANCE):
            raise InputError(
                f"band {first_index + 1} is at {first_nm:g} nm in {first.name} but at"
                f" {second_nm:g} nm in {second.name}; reorder the bands"
            )


def _describe_shape(scene: Scene) -> str:
    return f"{scene.width} × {scene.height} px in {len(scene.reflective_indexes)} bands"


def _describe_units(scene: Scene) -> str:
    if scene.radiometry.is_reflectance:
        return "reflectance"
    return "display-referred" if scene.radiometry is Radiometry.DISPLAY else "uncalibrated"
