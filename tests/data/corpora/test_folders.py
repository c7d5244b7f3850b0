from itertools import product

import pytest

from avsr_torch.data.corpora import read_corpus
from avsr_torch.errors import InputError

CLUTTER = [".DS_Store", "Thumbs.db", "README.txt", "yes/._1.mp4", "__MACOSX/yes/1.mp4", ".old/1.mp4", "yes/1.AAE"]


def corpus(folder, files):
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, b"")).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def said(folder, skipped=None, **settings):
    return [(each.clip.path.name, each.text, each.speaker) for each in read_corpus(folder, skipped, **settings)]


def test_a_folder_names_what_is_said_in_its_clips(tmp_path, caplog):
    corpus(
        tmp_path, ["lights_on/IMG_1.MOV", "arre\u0302t/2.wav", "yes/3.mp4", "yes/day 2/4.m4a", "null/5.mp3", *CLUTTER]
    )
    (tmp_path / "yes/loop").symlink_to(tmp_path)
    assert [each[:2] for each in said(tmp_path)] == [
        ("2.wav", "arr\u00eat"),
        ("IMG_1.MOV", "lights on"),
        ("5.mp3", "null"),
        ("3.mp4", "yes"),
        ("4.m4a", "yes"),
    ]
    assert all(record.levelname == "INFO" for record in caplog.records)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["go/speaker_1/1.wav", "go/speaker_2/1.wav"], [("go", "speaker_1"), ("go", "speaker_2")]),
        (["0/1.wav", "1/1.wav", "-5/1.wav"], [("-5", None), ("0", None), ("1", None)]),
        (["s1/go/1.wav", "s2/go/1.wav", "s2/no/1.wav"], [("go", "s1"), ("go", "s2"), ("no", "s2")]),
        (["test/1.wav", "train/1.wav"], [("test", None), ("train", None)]),
        (["no/video/1.wav", "yes/video/1.wav"], [("no", None), ("yes", None)]),
    ],
)
def test_folders_may_be_nested(tmp_path, files, expected):
    assert [each[1:] for each in said(corpus(tmp_path, files))] == expected


@pytest.mark.parametrize("layout", ["speaker/word", "word/speaker"])
@pytest.mark.parametrize(("num_words", "num_speakers"), [(1, 3), (2, 3), (2, 2), (3, 2), (3, 1)])
def test_the_numbers_of_folders_never_choose_the_layout(tmp_path, layout, num_words, num_speakers):
    pairs = list(product(["go", "lights on", "no"][:num_words], ["ann", "bob", "cy"][:num_speakers]))
    corpus(tmp_path, [layout.replace("word", word).replace("speaker", name) + "/1.wav" for word, name in pairs])
    for vocabulary in ([], ["yes"], ["go", "lights", "on", "no", "ann", "bob", "cy"]):
        with pytest.raises(InputError, match=r"(?s)data\.layout=speaker/word .*data\.layout=word/speaker ") as caught:
            read_corpus(tmp_path, vocabulary=vocabulary)
    (right,) = (line for line in str(caught.value).splitlines() if layout in line)
    assert "the words are 'go'" in right
    assert "the speakers are 'ann'" in right
    for settings in ({"layout": layout}, {"vocabulary": ["go", "lights", "on", "no", "up"]}):
        assert sorted(each[1:] for each in said(tmp_path, **settings)) == pairs


@pytest.mark.parametrize(
    ("layout", "files", "expected"),
    [
        ("word", ["go/day 1/1.wav", "no/1.wav"], [("go", None), ("no", None)]),
        ("word", ["p1/1.wav", "p2/1.wav"], [("p1", None), ("p2", None)]),
        ("any/word/speaker", ["lab/go/ann/day 1/1.wav"], [("go", "ann")]),
        ("speaker/word", ["go/1.wav", "no/1.wav"], [("go", None), ("no", None)]),
    ],
)
def test_a_layout_names_the_levels_from_the_top(tmp_path, layout, files, expected):
    assert [each[1:] for each in said(corpus(tmp_path, files), layout=layout)] == expected


def test_a_stray_word_does_not_make_words_of_speakers_that_the_grammar_can_say(tmp_path):
    with pytest.raises(InputError, match="either of two levels"):
        read_corpus(corpus(tmp_path, ["1/go/1.wav", "2/no/1.wav", "2/up/1.wav"]), vocabulary=["go", "no", "1", "2"])


def test_the_grammar_does_not_tell_which_of_two_other_levels_names_the_speakers(tmp_path):
    corpus(tmp_path, ["ann/monday/go/1.wav", "bob/monday/no/1.wav"])
    with pytest.raises(InputError, match="speaker/any/word"):
        read_corpus(tmp_path, vocabulary=["go", "no"])
    assert [each[1:] for each in said(tmp_path, layout="speaker/any/word")] == [("go", "ann"), ("no", "bob")]


@pytest.mark.parametrize("layout", ["speaker", "words/speakers", "word/word", True])
def test_a_layout_that_is_none_is_refused(tmp_path, layout):
    with pytest.raises(InputError, match=r"data\.layout must be word, speaker/word or word/speaker"):
        read_corpus(corpus(tmp_path, ["go/1.wav"]), layout=layout)


def test_librispeech_is_read_from_its_transcripts(tmp_path):
    clips = ["19/198/19-198-0000.flac", "19/198/19-198-0001.flac", "19/198/19-198-0002.flac", "26/4/26-4-0000.flac"]
    texts = {"19/198/19-198.trans.txt": "19-198-0000 GO ON\n19-198-0001 NO\n", "26/4/26-4.trans.txt": "26-4-0000 UP"}
    skipped = []
    found = said(corpus(tmp_path, dict.fromkeys(clips, "") | texts), skipped)
    assert [each[1:] for each in found] == [("GO ON", "19"), ("NO", "19"), ("UP", "26")]
    assert skipped == [f"{tmp_path / clips[2]}: no .trans.txt file beside it has its words"]


def test_common_voice_is_read_from_one_of_its_tables(tmp_path):
    table = 'client_id\tpath\tsentence_id\tsentence\tup_votes\nab12\tcv_1.mp3\tf0\t"Go," he said.\t2\n'
    corpus(tmp_path, {"en/clips/cv_1.mp3": "", "en/train.tsv": table, "en/clip_durations.tsv": "clip\tduration[ms]"})
    for folder in (tmp_path, tmp_path / "en"):
        with pytest.raises(InputError, match=r"is listed in manifests.*\n.*train\.tsv$"):
            read_corpus(folder)
    assert said(tmp_path / "en/train.tsv") == [("cv_1.mp3", '"Go," he said.', "ab12")]


def test_a_text_file_beside_a_clip_says_what_is_said(tmp_path):
    files = {
        "ann/A.TXT": "\ufeffLights on,\r\nplease!\r\n",
        "ann/e\u0301.mp4.txt": "no".encode("utf-16"),
        "b.1.txt": "Text:  THANK YOU\nConf:  4\n\nWORD START END\nTHANK 0.1 0.3\n",
    }
    corpus(tmp_path, files | dict.fromkeys(["ann/a.MP4", "ann/\u00e9.mp4", "b.1.wav", *CLUTTER], ""))
    assert [each[1] for each in said(tmp_path)] == ["Lights on, please!", "no", "THANK YOU"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "there is no b.txt beside it"),
        ({"yes/b.txt": " ?\n"}, "b.txt: has no words"),
        ({"yes/b.txt": "yes".encode("utf-16-le")}, "b.txt, line 1: this is not UTF-8"),
    ],
)
def test_a_clip_with_no_transcript_is_never_left_out_silently(tmp_path, files, cause):
    corpus(tmp_path, {"yes/a.wav": "", "yes/a.txt": "no", "yes/b.wav": ""} | files)
    with pytest.raises(InputError, match=cause):
        read_corpus(tmp_path)
    skipped = []
    assert said(tmp_path, skipped) == [("a.wav", "no", None)]
    assert [cause in message for message in skipped] == [True]


def test_a_file_of_an_unknown_kind_is_mentioned(tmp_path, caplog):
    assert len(said(corpus(tmp_path, ["yes/1.wav", "yes/2.braw"]))) == 1
    assert "2.braw" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (CLUTTER, "holds no clips, such as"),
        (["train.csv"], r"did you mean .*train\.csv"),
        (["train/go/1.wav", "train/no/1.wav", "test/go/1.wav"], "is split into test and train: name one part"),
        (["all/train/go/1.wav", "all/train/no/1.wav", "all/train/up/1.wav", "all/test/go/1.wav"], "is split into"),
        (["train/1.wav", "train/1.txt", "test/1.wav", "test/1.txt"], "is split into test and train"),
        (["go/day 1/1.wav", "go/day 2/1.wav", "no/1.wav"], "clips in both no and go/day 2"),
        (["ann/stray.wav", "ann/go/1.wav", "bob/go/1.wav", "bob/no/1.wav"], "clips in both ann and bob/no"),
        (["ann/stray.wav", "ann/go/1.wav", "ann/no/1.wav"], "clips in both ann and ann/no"),
        (["1.wav", "2.wav"], "nothing shows what is said"),
        (["1.wav", "yes/2.wav"], "1.wav: is not in a folder that is named after its words"),
        (["wavs/1.wav", "wavs/2.wav"], "nothing shows what is said"),
        (["s1/1.wav", "s2/1.wav"], "'s1' seem to name speakers.*data.layout=word"),
        (["ann/channel 1/1.wav", "ann/channel 2/1.wav"], "either of two levels"),
        (["19/198/1.wav", "19/227/1.wav", "26/495/1.wav"], "either of two levels"),
        (["s1/audio/1.wav", "s1/video/1.mp4", "s2/video/1.mp4"], "'audio' seem to name no words"),
        (["s1/session1/1.wav", "s2/session2/1.wav"], "'session1' seem to name no words.*layout=speaker/word"),
        (["go/s1/monday/1.wav", "no/s2/friday/1.wav"], "data.layout=any/speaker/word"),
        (["dev-clean/1/2/1-2-0.flac", "train-clean-100/3/4/3-4-0.flac"], "is split into dev-clean and train-clean-100"),
    ],
)
def test_a_layout_that_does_not_show_the_words_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_corpus(corpus(tmp_path, files))
