from dataclasses import replace

import pytest

from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.corpora.grid import GRID_GRAMMAR, grid_words, read_grid
from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError
from avsr_torch.language import Grammar

ALIGNMENT = b"0 12500 sil\r\n12500 25000 bin\r\n25000 25000 sp\r\n25000 37500 two\r\n37500 50000 two\r\n\r\n"


def put(root, name, content=b""):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_bytes(content)


@pytest.fixture
def corpus(tmp_path):
    for name in ("s2/bbaf2n.mpg", "s2/bbaf2n.mkv", "s2/bbaf2n.wav", "s2/._bbaf2n.mpg", "s2/Thumbs.db"):
        put(tmp_path, name)
    put(tmp_path, "s10/swwzzp.mkv")
    put(tmp_path, "__MACOSX/s2/._bbaf2n.mpg")
    put(tmp_path, "alignments/s10/bbaf2n.align", ALIGNMENT)  # under the wrong speaker
    return tmp_path


def test_the_published_layout_is_read_with_all_its_quirks(corpus):
    assert [(each.clip, each.text, each.speaker) for each in read_grid(corpus)] == [
        (Clip(corpus / "s2/bbaf2n.mpg"), "bin two two", "s2"),
        (Clip(corpus / "s10/swwzzp.mkv"), "set white with z zero please", "s10"),
    ]
    assert read_grid(corpus, [10]) == read_grid(corpus, ["s10"]) == read_grid(corpus)[1:]


def test_an_alignment_may_be_utf_16(corpus):
    put(corpus, "alignments/s10/bbaf2n.align", ALIGNMENT.decode().encode("utf-16"))
    assert read_grid(corpus)[0].text == "bin two two"


def test_words_are_cut_out_and_a_clip_with_no_alignment_is_named(corpus, caplog):
    words = grid_words(read_grid(corpus), corpus / "alignments", ["Two"])
    assert [(each.clip.start, each.clip.end, each.text, each.speaker) for each in words] == [
        (1.0, 1.5, "two", "s2"),
        (1.5, 2.0, "two", "s2"),
    ]
    assert "swwzzp.mkv" in caplog.text


def test_a_part_of_a_file_gives_only_its_own_words_and_keeps_its_sound(corpus):
    whole = read_grid(corpus)[0]
    part = replace(whole, clip=Clip(whole.clip.path, 0.75, 1.75, corpus / "s2/bbaf2n.wav"))
    (word,) = grid_words([part], corpus / "alignments", ["bin", "two"])
    assert word.clip == replace(part.clip, start=1.0, end=1.5)


def test_alignments_of_one_name_are_told_apart_by_their_folder_or_refused(corpus):
    put(corpus, "alignments/s3/bbaf2n.align", b"0 1 lay")
    with pytest.raises(InputError, match="could be its alignment"):
        read_grid(corpus)
    put(corpus, "alignments/s2/bbaf2n.align", b"0 1 set")
    assert read_grid(corpus)[0].text == "set"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s2/holiday.mpg", b"", r"holiday\.mpg: has no alignment"),
        ("s3/notes.txt", b"", "s3: holds no"),
        ("alignments/s1/swwzzp.align", b"0 1 sil\n9 5 set", r"swwzzp\.align, line 2: expected"),
        ("alignments/s1/swwzzp.align", b"\xff", r"swwzzp\.align, line 1: this is not UTF-8"),
    ],
)
def test_a_bad_file_is_named(corpus, name, content, message):
    put(corpus, name, content)
    with pytest.raises(InputError, match=message):
        read_grid(corpus)


def test_asking_for_what_is_not_there_is_an_error(corpus):
    with pytest.raises(InputError, match="s21"):
        read_grid(corpus, [2, 21])
    with pytest.raises(InputError, match="avsr download grid"):
        read_grid(corpus / "absent")
    with pytest.raises(InputError, match="nine"):
        grid_words(read_grid(corpus), corpus / "alignments", ["nine"])


def test_real_clips_get_their_words_from_alignments_and_from_names_alike(real_data, tmp_path):
    listed = read_manifest(real_data / "grid/other_speakers.csv") + read_manifest(real_data / "grid/dev.csv")
    for each in listed:
        put(tmp_path, f"{each.speaker}/{each.clip.path.name}")
    expected = {(each.clip.path.name, each.text, each.speaker) for each in listed}
    for root in (real_data / "grid", tmp_path):
        assert expected <= {(each.clip.path.name, each.text, each.speaker) for each in read_grid(root)}
    grammar = Grammar.from_jsgf(GRID_GRAMMAR)
    assert len(grammar.vocabulary) == 51
    assert all(grammar.accepts(each.text.split()) for each in listed)
