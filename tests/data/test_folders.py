import pytest

from avsr_torch.data.folders import read_corpus
from avsr_torch.errors import InputError

CLUTTER = [".DS_Store", "Thumbs.db", "README.txt", "yes/._1.mp4", "__MACOSX/yes/1.mp4", ".old/1.mp4", "yes/1.AAE"]


def corpus(folder, files):
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, b"")).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def said(folder, skipped=None):
    return [(each.clip.path.name, each.text, each.speaker) for each in read_corpus(folder, skipped)]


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
        (["ann/no/1.wav", "ann/yes/1.wav"], [("no", "ann"), ("yes", "ann")]),
        (["a/go/1.wav", "a/no/1.wav", "b/up/1.wav"], [("go", "a"), ("no", "a"), ("up", "b")]),
        (["s1/go/1.wav", "s2/go/1.wav", "s2/no/1.wav"], [("go", "s1"), ("go", "s2"), ("no", "s2")]),
        (["test/1.wav", "train/1.wav"], [("test", None), ("train", None)]),
        (["no/video/1.wav", "yes/video/1.wav"], [("no", None), ("yes", None)]),
    ],
)
def test_folders_may_be_nested(tmp_path, files, expected):
    assert [each[1:] for each in said(corpus(tmp_path, files))] == expected


def test_a_text_file_beside_a_clip_says_what_is_said(tmp_path):
    files = {
        "ann/A.TXT": "\ufeffLights on,\r\nplease!\r\n",
        "ann/e\u0301.mp4.txt": "no",
        "b.1.txt": "Text:  THANK YOU\nConf:  4\n\nWORD START END\nTHANK 0.1 0.3\n",
    }
    corpus(tmp_path, files | dict.fromkeys(["ann/a.MP4", "ann/\u00e9.mp4", "b.1.wav", *CLUTTER], ""))
    assert [each[1] for each in said(tmp_path)] == ["Lights on, please!", "no", "THANK YOU"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "there is no b.txt beside it"),
        ({"yes/b.txt": " ?\n"}, "b.txt: has no words"),
        ({"yes/b.txt": "yes".encode("utf-16")}, "b.txt, line 1: this is not UTF-8"),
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
        (
            ["go/ann/1.wav", "go/bob/1.wav", "no/ann/1.wav", "up/bob/1.wav"],
            "either the folders such as 'go' or .*'ann'",
        ),
    ],
)
def test_a_layout_that_does_not_show_the_words_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_corpus(corpus(tmp_path, files))
