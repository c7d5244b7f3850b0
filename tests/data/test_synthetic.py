import pytest
import torch

from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Recording
from avsr_torch.data.synthetic import FACE, write_corpus
from avsr_torch.errors import InputError
from avsr_torch.language.grammar import Grammar


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), train=4, dev=1, test=2)


def decoded(utterance):
    recording = Recording(utterance.clip)
    return recording.sound(16000), torch.cat([piece.pixels for piece in recording.frames()]).float()


def test_the_corpus_fits_its_grammar_and_says_what_it_is(corpus):
    splits, grammar = [read_manifest(path) for path in corpus[:3]], Grammar.read(corpus[3])
    assert [len(split) for split in splits] == [4, 1, 2]
    assert all(grammar.accepts(row.text.split()) for split in splits for row in split)
    assert {word for row in splits[0] for word in row.text.split()} == set(grammar.vocabulary)
    assert "no person was recorded" in (corpus[0].parent / "SYNTHETIC.txt").read_text()


def test_the_face_starts_where_it_is_said_to_and_the_mouth_moves_with_the_sound(corpus):
    for row in read_manifest(corpus[0]):
        sound, pictures = decoded(row)
        assert len(pictures) / 25 == pytest.approx(len(sound) / 16000, abs=0.04)
        size = pictures.shape[-1]
        for x, y in FACE["eyes"]:
            assert pictures[0, :, int(y * size), int(x * size)].max() < 120  # pupil or iris
        x, y = (int(fraction * size) for fraction in FACE["mouth"])
        mouth = pictures[:, :, y - 8 : y + 12, x - 20 : x + 20]
        assert (mouth[0, 0] > 1.8 * mouth[0, 1]).sum() > 100  # red lips
        change = mouth.diff(dim=0).abs().mean((1, 2, 3))
        assert change.max() > 3 * change[:2].max()
        assert sound.std() > 20 * sound[:1600].std()


def test_a_clip_depends_on_its_seed_and_split_alone(corpus, tmp_path):
    train, _, test = (decoded(read_manifest(path)[0]) for path in corpus[:3])
    again, other = (write_corpus(tmp_path / str(seed), seed, train=0, dev=0, test=1)[2] for seed in (0, 1))
    assert read_manifest(again)[0].clip.path.read_bytes() == read_manifest(corpus[2])[0].clip.path.read_bytes()
    assert not torch.equal(decoded(read_manifest(other)[0])[0][:100], test[0][:100])
    assert not torch.equal(train[0][:100], test[0][:100])


def test_a_folder_that_cannot_be_written_is_named(corpus):
    with pytest.raises(InputError, match=r"synthetic\.jsgf: can't write the corpus"):
        write_corpus(corpus[3])
