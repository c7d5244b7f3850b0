import json
import shutil
import subprocess
import sys

from avsr_torch.data.manifest import read_manifest
from tests.commands import avsr


def test_one_file_prints_only_its_words(synthetic_run, synthetic, capsys):
    said = read_manifest(synthetic.test)[0]
    assert avsr("transcribe", synthetic_run / "model", said.clip.path) == 0
    assert capsys.readouterr().out == f"{said.text}\n"


def test_json_keeps_the_order_and_goes_on_past_a_bad_file(synthetic_run, synthetic, tmp_path, capsys):
    said = read_manifest(synthetic.test)[0]
    (tmp_path / "empty.mp4").touch()
    files = [tmp_path / "empty.mp4", tmp_path / "absent.mp4", shutil.copy(said.clip.path, tmp_path / "a b,c=d.mkv")]
    assert avsr("transcribe", synthetic_run / "model", *files, "--format", "json", "--fusion", "audio") == 1
    empty, absent, good = rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row["path"] for row in rows] == [str(file) for file in files]
    assert "empty.mp4" in empty["error"]
    assert "absent.mp4" in absent["error"]
    assert good["text"] == said.text
    assert [list(word) for word in good["words"]] == [["word", "start", "end", "confidence"]] * len(said.text.split())


def test_transcribing_imports_no_training_library(synthetic_run, synthetic):
    program = "import sys; from avsr_torch.cli.main import main; main(); print(*sys.modules)"
    arguments = ["transcribe", synthetic_run / "model", read_manifest(synthetic.test)[0].clip.path]
    modules = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True).split()
    assert "torch" in modules
    assert not {"pytorch_lightning", "hydra", "torchvision", "matplotlib", "torch._dynamo"} & set(modules)
