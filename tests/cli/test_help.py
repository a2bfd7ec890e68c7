"""Each command's help is in sections, holds only what applies, and ends in an example that parses."""

import shlex

import pytest
from typer.main import get_command

from whyood.cli import app

GROUP = get_command(app)
COMMANDS = {name: command for name, command in GROUP.commands.items() if name != "benchmark"}
COMMANDS |= {f"benchmark {name}": command for name, command in GROUP.commands["benchmark"].commands.items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_is_a_right_use_of_its_command(whyood, name):
    example = whyood(*name.split(), "--help").out.rpartition("Example:")[2].strip()
    assert example.startswith(f"whyood {name} ")
    COMMANDS[name].make_context(name, shlex.split(example.removeprefix(f"whyood {name} ")))


def test_options_are_in_sections(whyood):
    sections = {part.partition(":")[0]: part for part in whyood("check", "--help").out.split("\n\n")}
    for title, option in {"Results": "--report", "Fitting": "--false-alarm", "Image model": "--weights"}.items():
        assert option in sections[title]


@pytest.mark.parametrize(
    ("name", "shown", "hidden"),
    [
        ("score", "--device", "--probe"),
        ("serve", "--port", "--no-cache"),
        ("demo", "--model", "--vocabulary"),
        ("perturb", "--vocabulary", "--detections"),
        ("benchmark wordnet", "--vocabulary", "--weights"),
    ],
)
def test_only_options_that_apply_are_shown(whyood, name, shown, hidden):
    text = whyood(*name.split(), "--help").out
    assert shown in text and hidden not in text


def test_an_option_without_effect_gets_a_warning(whyood, saved, new_folder):
    ran = whyood("score", *saved, new_folder, "--probe")
    assert ran.status == 0 and "--probe has no effect" in ran.err


def test_a_mistyped_option_or_command_suggests_the_right_one(whyood):
    assert "--false-alarm" in whyood("fit", "normal", "--false-alram", 0.1).err
    assert "'score'" in whyood("scroe").err
