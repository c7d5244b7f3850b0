import pytest

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.errors import InputError
from avsr_torch.language import Grammar


@pytest.mark.parametrize("fusion", [None, "async"])
def test_another_grammar_holds_when_saved_and_leaves_the_original_alone(synthetic_run, synthetic, tmp_path, fusion):
    said = next(each for each in read_manifest(synthetic.train) if "fish" in each.text)
    original, other_text = Recognizer.load(synthetic_run / "model"), said.text.replace("fish", "soup")
    other = original.with_grammar(Grammar.from_phrases([other_text.split()]))
    other.threshold = 0
    other.save(tmp_path / "model")
    texts = [
        model.transcribe(said.clip, fusion).text for model in (other, original, Recognizer.load(tmp_path / "model"))
    ]
    assert texts == [other_text, said.text, other_text]


def test_a_word_that_was_never_trained_is_refused_by_name(synthetic_run):
    with pytest.raises(InputError, match="not trained on 'cake'"):
        Recognizer.load(synthetic_run / "model").with_grammar(Grammar.word_loop(["bake", "cake"]))
