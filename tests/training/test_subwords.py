"""Models of phones and letters, trained on the sound of the synthetic corpus."""

import json
import logging
import random
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from praatio import textgrid

from avsr_torch import Recognizer
from avsr_torch.data.corpora import Utterance, read_manifest
from avsr_torch.data.media import Clip, Recording
from avsr_torch.data.synthetic import speech
from avsr_torch.errors import InputError
from avsr_torch.evaluation.experiments.results import read_json
from avsr_torch.fusion import SingleStream, WeightedProduct
from avsr_torch.jobs.config import compose
from avsr_torch.jobs.units import with_units
from avsr_torch.language import Grammar, NGram
from avsr_torch.language.subwords.tying import Tying
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.training import EMModule, RecognizerModule, SpeechDataModule
from avsr_torch.training.stages.subwords.tree import grow_tree
from avsr_torch.training.units import choose_units
from tests.commands import avsr

NEW = {"moon": "m oo oo n", "sheep": "sh ee ee p", "fake": "f eh ee k"}


@pytest.fixture(scope="module")
def run(synthetic, tmp_path_factory):
    """With no grammar, so with a trigram of the transcripts."""
    folder = tmp_path_factory.mktemp("phones")
    assert avsr("train", *synthetic.phones, "grammar=null", "streams=[audio]", f"output_dir={folder}") == 0
    return folder


@pytest.fixture(scope="module")
def model(run):
    return Recognizer.load(run / "model")


def say(monkeypatch, words, seed=0):
    for word, units in NEW.items():
        monkeypatch.setitem(speech.PRONUNCIATIONS, word, units)
    draw = random.Random(seed)
    return {"audio": speech.synthesise(speech.articulate(words, draw), draw), "sample_rate": speech.RATE}


def test_a_dictionary_gives_wideband_phones_that_are_saved_with_their_language_model(run, model, synthetic):
    assert "units: phones" in (run / "train.yaml").read_text()
    assert (model.streams["audio"].source.rate, list(model.scorer.adapted)) == (16000, ["audio"])
    assert model.words.num_columns > model.words.units.num_columns
    estimated = NGram.estimate(each.text for each in read_manifest(synthetic.train))
    assert model.lm.log_probability("show fish now") == pytest.approx(estimated.log_probability("show fish now"))
    clips = read_manifest(synthetic.test)
    assert [model.transcribe(each.clip).text for each in clips] == [each.text for each in clips]


def test_a_recording_that_lacks_the_model_s_band_is_told_so(model, synthetic):
    clip = read_manifest(synthetic.test)[0].clip
    assert not model.transcribe(clip).warnings
    assert "is sampled at 8000 Hz" in model.transcribe(Recording(clip).sound(8000), sample_rate=8000).warnings[0]


def test_words_that_training_never_had_are_recognised_from_their_pronunciations(model, monkeypatch):
    with pytest.raises(InputError, match="can't spell 'moon'"):
        model.with_grammar(Grammar.from_phrases([["moon"]]))
    more = model.with_pronunciations(NEW)
    loop = more.with_grammar(Grammar.word_loop(more.words.vocabulary))
    assert [loop.transcribe(**say(monkeypatch, ["show", word])).text for word in NEW] == [f"show {w}" for w in NEW]
    assert more.with_lm(more.lm, 2).transcribe(**say(monkeypatch, ["show", "sheep"])).text == "show sheep"
    assert model.words.missing(NEW) == list(NEW)
    with pytest.raises(InputError, match="'zoom' has the unit 'UW'"):
        model.with_pronunciations({"zoom": "z UW m"})


def test_an_alignment_has_a_tier_of_phones_and_bears_an_unknown_word(run, model, synthetic, tmp_path):
    clip = next(each for each in read_manifest(synthetic.test) if len(each.text.split()) == 3)
    assert avsr("align", run / "model", clip.clip.path, clip.text, "--format=textgrid", "--out", tmp_path) == 0
    grid = textgrid.openTextgrid(str(next(tmp_path.iterdir())), False)
    for word in grid.getTier("words").entries:
        phones = grid.getTier("phones").crop(word.start, word.end, "strict", False).entries
        assert " ".join(each.label for each in phones) == speech.PRONUNCIATIONS[word.label]
        assert (phones[0].start, phones[-1].end) == (word.start, word.end)
    first, _, last = clip.text.split()
    guessed = model.align(clip.clip, f"{first} xyzzy {last}")
    assert "'xyzzy'" in guessed.warnings[-1] and json.loads(guessed.format("json"))["phones"]
    assert guessed.words[0].start == pytest.approx(grid.getTier("words").entries[0].start, abs=0.03)


def test_adapting_without_text_raises_the_likelihood_of_another_voice(model, synthetic, tmp_path):
    clips = read_manifest(synthetic.test)
    voice = {"audio": torch.cat([Recording(each.clip).sound(16000) for each in clips]), "sample_rate": 16800}
    assert model.transcribe(**voice).text == " ".join(each.text for each in clips)
    assert model.transcribe(**voice).words != model.adapted([]).transcribe(**voice).words
    assert not model.adapted([clips[0].clip]).pipeline().transforms  # too little speech
    adapted = model.adapted([each.clip for each in clips])
    assert adapted.pipeline().transforms["audio"].shape == (40, 41) and not model.pipeline().transforms
    with pytest.raises(InputError, match="does not hold a speaker"):
        adapted.save(tmp_path / "model")


@pytest.mark.parametrize("adapt", ["speaker", "file", "none"])
def test_the_commands_adapt_as_they_are_told(run, synthetic, tmp_path, capsys, adapt):
    clips, test = read_manifest(synthetic.test), f"data.test={synthetic.test}"
    assert avsr("evaluate", f"model_dir={run}/model", test, f"adapt={adapt}", f"output_dir={tmp_path}") == 0
    assert read_json(tmp_path / "metrics.json")["wer"] == 0
    capsys.readouterr()
    assert (
        avsr("transcribe", run / "model", *(each.clip.path for each in clips), "--adapt", adapt, "--format=json") == 0
    )
    assert [json.loads(line)["text"] for line in capsys.readouterr().out.splitlines()] == [each.text for each in clips]


def test_missing_words_are_listed_with_their_counts_before_any_clip_is_read(synthetic, tmp_path, caplog, monkeypatch):
    settings = [*synthetic.phones, "streams=[audio]", f"pronunciations={tmp_path}/few.dict", f"output_dir={tmp_path}/x"]
    lines = [f"{word} {units}" for word, units in speech.PRONUNCIATIONS.items()]
    (tmp_path / "few.dict").write_text("\n".join(lines[:-1]))
    monkeypatch.setattr("avsr_torch.training.data.corpus.Corpus.extract", None)
    with caplog.at_level(logging.WARNING):
        assert "the grammar: the model can't spell 'soon'" in avsr("train", *settings)
    assert "\n  soon 12" in caplog.text
    (tmp_path / "few.dict").write_text("\n".join(lines[3:]))
    assert "3 words, 37.5% of those spoken, have no pronunciation; add" in avsr("train", *settings)
    assert "needs pronunciations=" in avsr("train", *settings, "pronunciations=null", "units=phones")


def test_a_check_calls_many_missing_words_a_problem(synthetic, tmp_path, capsys):
    (tmp_path / "few.dict").write_text("now n ah oo")
    assert (
        avsr("check", synthetic.train, "streams=[audio]", "data.workers=0", f"pronunciations={tmp_path}/few.dict") == 1
    )
    assert "soon 12" in capsys.readouterr().out


@pytest.mark.parametrize("units", ["words", "letters"])
def test_an_override_takes_the_place_of_a_setting_that_follows_the_units(synthetic, units):
    audio = "stages.networks.streams.audio"
    overrides = ["audio.mean_window=[2,1]", "audio.context=7", f"{audio}.augmentations.noise.snr=[0,9]"]
    overrides += [f"{audio}.batch_size.cpu=3", f"{audio}.network._target_=my.Network", f"units={units}"]
    config = with_units(compose(["data.train=x", "model=hybrid", *overrides]), read_manifest(synthetic.dev))
    assert (config.audio.mean_window, config.audio.context, "words" in config.audio) == ([2, 1], 7, False)
    assert config.audio.source.measures.mfcc.rate == (8000 if units == "words" else 16000)
    network = config.stages.networks.streams.audio
    assert (network.augmentations.noise.snr, network.batch_size.cpu) == ([0, 9], 3)
    assert network.network == {"_target_": "my.Network", "_partial_": True}


def test_a_rule_that_divides_by_dimensions_weighs_the_language_model_as_one_stream_does(model):
    divided = Fusion(WeightedProduct({"audio": 1.0}, {"audio": 40}), scale=40)
    assert model.pipeline(divided).lm_weight == model.pipeline(Fusion(SingleStream("audio"))).lm_weight == 14


def test_a_word_of_the_dictionary_that_the_language_model_lacks_can_be_added(model, monkeypatch):
    without, said = model.with_lm(NGram.estimate(["show beef", "make pies"]), 2), say(monkeypatch, ["show", "fish"])
    assert without.transcribe(**said).text != "show fish"
    assert without.with_pronunciations({"fish": "f ih sh"}).transcribe(**said).text == "show fish"


@pytest.mark.parametrize("kind", [EMModule, RecognizerModule])
def test_further_training_changes_the_gaussians_that_recognise(run, synthetic, kind):
    model = Recognizer.load(run / "model")
    before = model.scorer.emissions["audio"].means.detach().clone()
    trainer = pl.Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(kind(model), SpeechDataModule(synthetic.dev, synthetic.test, workers=0))
    assert not model.scorer.adapted and not torch.equal(model.scorer.emissions["audio"].means, before)
    assert trainer.callback_metrics["val_wer"] <= 0.2


def corpus(texts, speakers=1):
    return [Utterance(Clip(Path(f"{n}.wav")), text, str(n % speakers), "") for n, text in enumerate(texts)]


def spelled(number):
    return "".join("abcdefghij"[int(digit)] for digit in str(number))


def test_the_default_units_follow_the_corpus():
    draw = random.Random(0)
    few, many = ([" ".join(spelled(draw.randrange(size)) for _ in range(6)) for _ in range(300)] for size in (50, 2000))
    assert choose_units(corpus(["on", "off"] * 6), has_dictionary=True)[0] == "phones"
    assert choose_units(corpus(["on", "off"] * 900, speakers=50), False)[0] == "words"
    assert choose_units(corpus(few), False)[0] == choose_units(corpus(many[:50]), False)[0] == "words"
    assert choose_units(corpus(many), False)[0] == choose_units(corpus(few, speakers=20), False)[0] == "letters"
    assert choose_units(corpus([text.replace("a", "1") for text in many]), False)[0] == "words"


def test_the_tree_finds_the_context_that_matters_and_extends_it_to_unseen_ones():
    before, draw = Tying.without_context([2] * 6), np.random.default_rng(0)
    unit, left, right, state = np.indices((5, 5, 5, 2)).reshape(4, -1)
    seen = ~((unit == 4) & (left == 1))
    # Units 0 and 1 sound alike, and so do 2 and 3. The first two move the first state of unit 4 after them.
    means = (4.0 * (unit // 2) + 0.3 * unit + 3 * ((unit == 4) & (state == 0) & (left < 2)))[:, None]
    frames = means[:, None] + draw.normal(size=(len(unit), 100, 1))
    moments = np.column_stack([np.full(len(unit), 100.0), frames.sum(1), (frames**2).sum(1)])
    codes = np.ravel_multi_index((unit, left, right, 0 * unit, state), (6, 6, 6, 4, 2))
    tying = grow_tree(before, codes[seen], moments[seen], leaves=13, fewest_frames=50)
    columns = tying.columns_of(torch.from_numpy(codes)).numpy()[(unit == 4) & (state == 0)].reshape(5, 5)
    assert tying.sizes == [2, 2, 2, 2, 3, 2]
    assert (columns[:2] == columns[0, 0]).all() and (columns[2:] == columns[4, 0]).all() and len(set(columns.flat)) == 2
