"""Small datasets and training runs of `veil`."""

import json

from tests.imagery import generate_surface, run_cli, to_digital_numbers
from unhaze.datasets.directory import open_directory_dataset
from unhaze.scene.options import ReadOptions
from unhaze.training.recipe import load_recipe

SMALL_BATCH_OVERRIDES = (
    "data.crop=32",
    "data.batch=4",
    "training.validation_batches=1",
    "training.validation_count=2",
)
SHORT_RUN_OVERRIDES = (
    *SMALL_BATCH_OVERRIDES,
    "network.widths=[8,8,8,8]",
    "training.init=none",
    "training.steps=6",
)


def generate_raw_values(height, width):
    return to_digital_numbers(generate_surface(height, width))


def open_dataset_and_recipe(directory, *overrides):
    recipe = load_recipe("veil", ["data.crop=32", "data.batch=8", *overrides])
    return open_directory_dataset(directory, recipe.data, ReadOptions()), recipe


def format_set_options(overrides):
    return [argument for override in overrides for argument in ("--set", override)]


def run_train_command(data, output, *arguments, overrides=(), base_overrides=SHORT_RUN_OVERRIDES):
    set_options = format_set_options([*base_overrides, *overrides])
    return run_cli("train", "veil", "--data", data, "-o", output, *set_options, *arguments)


def read_metrics(run_directory):
    lines = (run_directory / "metrics.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]
