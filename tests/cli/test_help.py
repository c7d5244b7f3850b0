import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest

from avsr_torch.cli.arguments import make_parser
from tests.commands import avsr

COMMANDS = re.findall(r"^    (\w+)\b", make_parser().format_help(), re.MULTILINE)


def test_the_version_is_the_distributions(capsys):
    assert avsr("--version") == 0
    assert capsys.readouterr().out == f"avsr-torch {version('avsr-torch')}\n"


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_help_has_examples_that_parse(command, capsys):
    assert avsr(*command.split(), "--help") == 0
    section = capsys.readouterr().out.split("examples:")[1].split("\n\n")[0]
    examples = [shlex.split(line) for line in re.findall(r"avsr ([^<\n]*)", section)]
    assert examples
    for example in examples:
        assert make_parser().parse_args(example).command == (command or example[0])


def test_the_help_of_training_lists_its_settings(capsys):
    assert avsr("train", "model=hybrid", "-h") == 0
    text = capsys.readouterr().out
    assert "model: gmm, hybrid" in text and "train: ???" in text and "hydra:" not in text


def test_help_imports_no_library():
    program = (
        "import sys, contextlib; from avsr_torch.cli.main import main\n"
        "for name in sys.argv[1:]:\n"
        "    with contextlib.suppress(SystemExit): main([name, '--help'])\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    run = subprocess.run([sys.executable, "-c", program, *COMMANDS], capture_output=True, text=True, check=True)
    assert run.stdout.count("examples:") == len(COMMANDS) > 5
    assert not {"torch", "numpy", "hydra", "yaml", "rich"} & set(run.stderr.split())


@pytest.mark.parametrize(
    "arguments", [("train", "clips"), ("train", "-m", "data.train=my", "clips"), ("evaluate", "clips", "seed=1")]
)
def test_a_value_without_its_key_gets_an_example(arguments):
    assert f"expected KEY=VALUE, got 'clips'. Write `avsr {arguments[0]} " in avsr(*arguments)


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_the_examples_name_settings_that_exist(command, capsys):
    avsr(command, "--help")
    for example in re.findall(rf"^  avsr {command} (.*=.*)", capsys.readouterr().out, re.MULTILINE):
        first_job = [setting.split(",")[0] for setting in example.split() if setting != "-m"]
        assert avsr(command, *first_job, "--cfg", "job") == 0
