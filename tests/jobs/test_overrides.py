from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from avsr_torch.jobs.overrides import with_quoted_paths
from tests.commands import avsr


def parsed(*arguments):
    return OverridesParser.create().parse_override(with_quoted_paths(arguments)[-1])


@pytest.mark.parametrize(
    "path", ["é/录音.csv", "train (1).csv", "a, b=c", "it's", "2025_01_02", "1e3", "true", "a\\b\\"]
)
def test_a_path_is_taken_as_it_stands(path):
    assert parsed(f"data.train={path}").value() == path


def test_hydras_own_syntax_still_holds_for_paths():
    assert parsed("grammar=null").value() is None
    assert parsed("output_dir='a,b'").value() == "a,b"
    assert parsed("output_dir=run/${seed}").value() == "run/${seed}"
    assert list(parsed("-m", "data.test=é.csv,b.csv").sweep_string_iterator()) == ["'é.csv'", "'b.csv'"]


@pytest.mark.parametrize("key", ["data.train", "init_from"])
def test_a_tilde_is_the_home_folder(key):
    assert parsed(f"{key}=~/a.csv").value() == str(Path.home() / "a.csv")


@pytest.mark.parametrize("experiment", ["msp_paper", "multistream_paper", "robustness"])
def test_the_built_in_settings_have_the_right_types(experiment):
    assert "can't read the manifest" in avsr("train", f"experiment={experiment}", "data.train=absent.csv")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("overwrite=no", "overwrite must be true or false, got 'no'"),
        ("model.skips=off", "model.skips must be true or false"),
        ("trainer.timeout=0", "trainer.timeout must be a whole number from 1 up"),
        ("seed=first", "seed must be a whole number"),
        ("model.variance_floor=low", "model.variance_floor must be a number"),
        ("data.workers=-1", "data.workers must be null or a whole number from 0 up"),
        (f"output_dir={__file__}/run", "can't write there (Not a directory)"),
    ],
)
def test_a_mistaken_value_is_refused_before_any_file_is_read(override, message):
    assert message in avsr("train", "data.train=absent.csv", override)


@pytest.mark.parametrize("command", ["check", "train"])
def test_a_group_set_to_null_is_answered_with_its_options(command, capsys):
    assert avsr(command, "data.train=absent.csv", "video=null") == 1
    assert "video can't be null: choose from appearance" in capsys.readouterr().err
