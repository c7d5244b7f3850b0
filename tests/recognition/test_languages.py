"""Language models, tags and n-best lists, from Python and on the command line."""

import json

import pytest

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.errors import InputError
from avsr_torch.recognition import Alternative
from avsr_torch.recognition.transcript import joined
from tests.commands import avsr
from tests.recognition.talks import RATE, talk


@pytest.fixture(scope="module")
def model(synthetic_run):
    return Recognizer.load(synthetic_run / "model")


@pytest.fixture(scope="module")
def said(synthetic):
    return read_manifest(synthetic.test)[0]


def arpa(path, words, unlikely=None):
    """A bigram model of `words`, in capitals, and of a word that no model knows."""
    unigrams = [f"-1.0 {word} -0.1" for word in ("<s>", "</s>", "ZEBRA")]
    unigrams += [f"{-80 if word == unlikely else -1} {word.upper()} -0.1" for word in words]
    lines = ["\\data\\", f"ngram 1={len(unigrams)}", "ngram 2=1", "", "\\1-grams:", *unigrams, ""]
    path.write_text("\n".join([*lines, "\\2-grams:", "-0.5 <s> ZEBRA", "", "\\end\\", ""]))
    return path


def test_a_language_model_takes_the_grammars_place(model, said, synthetic, tmp_path):
    with_all = model.with_lm(arpa(tmp_path / "all.arpa", model.words.vocabulary))
    three = talk(synthetic.train, 3)
    listener = with_all.listen(RATE)
    assert with_all.transcribe(said.clip).text == said.text
    assert [each.text for each in listener.feed(three.sound) + listener.finish() if each.final] == three.texts
    first = said.text.split()[0]
    without = model.with_lm(arpa(tmp_path / "some.arpa", model.words.vocabulary, unlikely=first))
    without.threshold = 0
    assert first not in without.transcribe(said.clip).text.split()
    assert without.with_grammar(model.grammar).transcribe(said.clip).text == said.text


def test_a_language_model_that_cannot_serve_is_refused_and_one_that_can_is_saved(model, tmp_path):
    with pytest.raises(InputError, match=r"none\.arpa: has none of the words"):
        model.with_lm(arpa(tmp_path / "none.arpa", []))
    (tmp_path / "cut.arpa").write_text(arpa(tmp_path / "all.arpa", model.words.vocabulary).read_text()[:90])
    with pytest.raises(InputError, match=r"cut\.arpa, line \d+"):
        model.with_lm(tmp_path / "cut.arpa")
    with pytest.raises(InputError, match="at least 0"):
        model.with_lm(tmp_path / "all.arpa", -1)
    model.with_lm(tmp_path / "all.arpa").save(tmp_path / "model")
    assert Recognizer.load(tmp_path / "model").lm.vocabulary == model.with_lm(tmp_path / "all.arpa").lm.vocabulary


def test_json_has_tags_and_alternatives(synthetic_run, said, tmp_path, capsys):
    grammar = tmp_path / "tagged.jsgf"
    grammar.write_text(f"#JSGF V1.0; grammar g; public <s> = ({said.text}) {{right}} | now now {{a}} | fish {{b}};")
    common = "transcribe", synthetic_run / "model", said.clip.path, "--grammar", grammar
    assert avsr(*common, "--nbest", "5", "--format", "json") == 0
    record = json.loads(capsys.readouterr().out)
    texts, scores = zip(*((each["text"], each["score"]) for each in record["alternatives"]), strict=True)
    assert (record["text"], record["tags"], texts[0]) == (said.text, ["right"], said.text)
    assert set(texts) == {said.text, "now now", "fish"} and list(scores) == sorted(scores, reverse=True)
    assert avsr(*common, "--nbest", "5") == 1
    assert "--format json" in capsys.readouterr().err


def test_evaluation_gives_the_oracle_error_rate(synthetic_run, model, said, tmp_path):
    lm = arpa(tmp_path / "all.arpa", model.words.vocabulary)
    wrong = model.with_lm(lm).transcribe(said.clip, nbest=3).alternatives[2].text
    (tmp_path / "test.csv").write_text(f"path,text\n{said.clip.path},{wrong}\n")
    files = f"model_dir={synthetic_run}/model", f"data.test={tmp_path}/test.csv", f"output_dir={tmp_path}/out"
    assert avsr("evaluate", *files, f"lm={lm}", "nbest=3", "data.workers=0") == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["wer"] > metrics["oracle_wer"] == 0


def test_the_lists_of_several_utterances_join_into_the_best_texts():
    lists = [
        [Alternative(text, -cost * rank) for rank, text in enumerate(own)]
        for own, cost in (("ab", 5), ("cd", 1), ("ef", 2))
    ]
    assert joined(lists, 3) == (("a c e", 0), ("a d e", -1), ("a c f", -2))
