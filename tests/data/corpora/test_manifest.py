import math
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avsr_torch.data.corpora import Utterance, read_manifest
from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError

CLEAN = "path,text,speaker,start,end\nclips/a.mp4,null,ann,0.5,1.25\nclips/é.mp4,arrêt no,,,\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    (folder / "clips").mkdir()
    for name in ("clips/a.mp4", "clips/é.mp4", "a.wav"):
        (folder / name).touch()
    return folder


def read(folder, content):
    (folder / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifest(folder / "list.csv")


def test_rows_become_clips_beside_the_manifest(folder, monkeypatch):
    read(folder, 'path,text,audio\n\nclips/a.mp4,"Yes, ""sir""\nnow",a.wav\na.wav,nan\n')
    monkeypatch.chdir(folder / "clips")
    first, second = read_manifest("../list.csv")
    beside = Path.cwd() / ".."
    clip = Clip(beside / "clips/a.mp4", audio=beside / "a.wav")
    assert first == Utterance(clip, 'Yes, "sir" now', None, "../list.csv, line 3")
    assert second == Utterance(Clip(beside / "a.wav"), "nan", None, "../list.csv, line 5")


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded cells": CLEAN.replace(",", " , "),
    "Excel on Windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "copied as a path": CLEAN.replace("clips/a.mp4", '"""clips\\a.mp4"""'),
    "old Mac": CLEAN.replace("\n", "\r"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "capitals": CLEAN.replace("path,text,speaker", "Path,TEXT,Speaker"),
    "titles": 'sep=,\nMy 5" clips; the path to text,,,,\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing delimiters": CLEAN.replace("\n", ",\n").replace("end,", "end"),
    "short rows": CLEAN.replace(",,,\n", ""),
    "repeated header": CLEAN.replace("1.25\n", "1.25\n\ufeffpath,text,speaker,start,end\n"),
    "decimal commas": re.sub(r"(\d)\.", r"\1,", CLEAN.replace(",", ";")).replace("1,25", "1,250"),
    "quoted decimal commas": CLEAN.replace("0.5,1.25", '"0,500","1,250"'),
    "exponents": CLEAN.replace("0.5", "5.00E-01"),
    "decomposed name": CLEAN.replace("é.mp4", "e\u0301.mp4"),
    "other names": CLEAN.replace("path,text,speaker,start,end", "file,transcript,speaker_id,start_time,end_time"),
    "names with units": CLEAN.replace("path,text,speaker,start,end", "File Name,Sentence,Speaker,Start (s),End [sec]"),
    "duration": CLEAN.replace("path,text", "file_name,label")
    .replace("start,end", "begin,duration")
    .replace("1.25", ".75"),
    "rounded duration too": CLEAN.replace("end", "end,duration").replace("1.25", "1.25,0.8"),
    "clock's units": CLEAN.replace("start,end", "Start (hh:mm:ss),finish_timestamp"),
    "milliseconds": CLEAN.replace("start,end", "start_ms,End (ms)").replace("0.5,1.25", "500,1250"),
    "clock": CLEAN.replace("0.5,1.25", "00:00:00.5,0:01.25"),
    "other order": "end,notes,text,start,path,speaker\n1.25,x,null,.5,clips/a.mp4,ann\n,,arrêt no,,clips/é.mp4,\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_each_way_of_saving_gives_the_same_rows(folder, content, encoding):
    content = (content if encoding == "utf-8" else "\ufeff" + content.removeprefix("\ufeff")).encode(encoding)
    rows = [(row.clip, row.text, row.speaker) for row in read(folder, content)]
    assert rows == [
        (Clip(folder / "clips/a.mp4", 0.5, 1.25), "null", "ann"),
        (Clip(folder / "clips/é.mp4"), "arrêt no", None),
    ]


@pytest.mark.parametrize("cell", ["1,200.5", "1.200,5", "1\u202f200,5", "1'200.5", "\uff11\uff12\uff10\uff10.5"])
def test_a_time_may_be_formatted_where_it_has_one_reading(folder, cell):
    assert read(folder, f'path,text,end\na.wav,yes,"{cell}"')[0].clip.end == 1200.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("file,words\na.wav,yes", "columns 'path' and 'text', but it begins with 'file,words'"),
        ("path,text\n", "lists no recordings"),
        ("path,text,Text\na.wav,a,b", "line 1: two columns are named 'text'"),
        ("path,text\na.wav,yes, sir", "line 2: this row has 3 cells and the header 2"),
        ("path,text,speaker\na.wav,no,\na.wav,yes, sir,", "line 3: this row has 4 cells and the header 3"),
        ('path,text\na.wav,"yes\na.wav,no\n', "line 2: can't split this row"),
        ('path,text\na.wav,"yes\na.wav,"no"\n', "line 2: can't split this row"),
        ("text,=1+1@25\nyes,a.wav", "line 1: '=1+1' can't name a stream"),
        ("path,text\n,yes", "line 2: the path is empty"),
        ("title\npath,text\na.wav,?", "line 3: the text of 'a.wav' has no words"),
        ("path,text\na.wav,arrêt".encode("cp1252"), "line 2: this is not UTF-8"),
        ("path,text".encode("utf-16-le"), "line 1: this is not UTF-8"),
        ("path,text".encode("utf-32"), "line 1: this is not UTF-8"),
        ("file,sentence,label\na.wav,yes,1", "line 1: 'sentence' and 'label' could each be the text"),
        ("path,text,begin,start_ms\na.wav,yes,1,1", "line 1: 'begin' and 'start_ms' could each be the start"),
        ("path,text,offset,duration\na.wav,yes,1,1", "line 1: the column 'offset' could be the start or the end"),
        ("path,text,start_frame\na.wav,yes,25", "line 1: the column 'start_frame' is not in seconds"),
        ("path,text,start,end,duration\na.wav,yes,1,2,2", "line 2: the duration is 2 s, but the clip runs from 1 s"),
        ("path,text,from,to\na.wav,yes,0,1\na.wav,no,1,2", "line 2: other rows give other words for a.wav"),
        ("path,text,start,length\na.wav,yes,0,1\na.wav,no,1,1", "line 2: other rows give other words for a.wav"),
        ("path,text,duration\na.wav,yes,0", "line 2: the end, 0 s, is not after the start"),
        ("path,text,end\na.wav,yes,0:61:00", "line 2: the end is '0:61:00'"),
        ("path,text,end\na.wav,yes,0:01:30:12", "line 2: the end is '0:01:30:12'"),
        ('path,text,end\na.wav,yes,"1,250"', "line 2: the time '1,250' could mean 1.250 or 1250"),
        ("path;text;start;end\na.wav;yes;0,5;1.250", "line 2: the end is '1.250', but the times also use commas"),
        ("path,text,start\na.wav,yes,1:30", "line 2: the start is '1:30': it must be seconds"),
        ("path,text,start\na.wav,yes,-1", "line 2: the start is '-1'"),
        ("path,text,end\na.wav,yes,nan", "line 2: the end is 'nan'"),
        ("path,text,end\na.wav,yes,1e999", "line 2: the end is '1e999'"),
        ("path,text,start,end\na.wav,yes,2,1", "line 2: the end, 1 s, is not after the start, 2 s"),
        ("path,text,audio\na.wav,yes,b.wav", "line 2: there is no file 'b.wav'"),
        ("path,text\nclips,yes", "line 2: there is no file 'clips'"),
        ("path,text\n" + "x" * 300 + ",yes", "line 2: there is no file"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_fault_is_reported_with_line_and_cause(folder, content, message):
    with pytest.raises(InputError, match=rf"list\.csv.*{re.escape(message)}"):
        read(folder, content)


@pytest.mark.parametrize(
    ("cell", "seconds"), [("00:01:30.5", 90.5), ("1:02:03", 3723), ("00:01:30,500", 90.5), ("90:00.0", 5400)]
)
def test_a_time_may_be_a_clock_s(folder, cell, seconds):
    assert read(folder, f'path,text,start,end\na.wav,yes,0.5,"{cell}"')[0].clip == Clip(folder / "a.wav", 0.5, seconds)


def test_a_clip_with_a_duration_ends_exactly_where_the_next_starts(folder):
    rows = read(folder, "path,text,start,duration\na.wav,yes,0.1,0.2\na.wav,no,0.3,67.94\na.wav,go,0:01:08.24,1")
    assert [row.clip.end for row in rows[:2]] == [row.clip.start for row in rows[1:]]


def test_a_speaker_s_id_is_taken_before_the_name(folder):
    assert read(folder, "path,text,speaker_name,speaker_id\na.wav,yes,ann,7")[0].speaker == "7"


def test_columns_that_are_not_used_are_listed(folder, caplog):
    read(folder, CLEAN)
    assert not caplog.text
    assert read(folder, "path,label,text,Notes,\na.wav,7,yes,loud,")[0].text == "yes"
    assert caplog.messages == [f"{folder / 'list.csv'}: these columns are not used: 'label', 'notes'"]


@pytest.mark.parametrize(
    "texts",
    [
        ['"Yes, he said', "no", 'and left."'],
        ['"Yes," he said.', 'a 5" nail', '"Go" or "stop"'],
        ["no", '"never closed'],
    ],
)
@pytest.mark.parametrize("after", ["", "\tann"])
def test_a_stray_quote_in_a_tsv_is_part_of_its_text(folder, texts, after):
    rows = read(folder, "path\ttext\tspeaker\n" + "".join(f"a.wav\t{text}{after}\n" for text in texts))
    assert [(row.text, row.speaker) for row in rows] == [(text, after.strip() or None) for text in texts]


def test_a_tsv_may_be_quoted_as_spreadsheets_do_it(folder):
    rows = read(folder, 'path\ttext\na.wav\t"Yes, ""sir""\nnow"\n"a.wav"\t"go\ton"\n')
    assert [(row.text, row.origin[-6:]) for row in rows] == [('Yes, "sir" now', "line 2"), ("go on", "line 4")]


def test_missing_files_are_listed_together(folder):
    with pytest.raises(InputError) as caught:
        read(folder, "path,text\n" + "".join(f"{index}.wav,yes\n" for index in range(13)))
    lines = str(caught.value).splitlines()
    assert lines[0] == "13 of 13 clips can't be used:"
    assert lines[10].endswith(f"line 11: there is no file '9.wav', looking from {folder}")
    assert lines[11:] == ["  and 3 more"]


def test_rows_that_lack_a_file_or_words_can_be_skipped(folder):
    (folder / "list.csv").write_text("path,text,end\n,,(s)\na.wav,yes,1\nb.wav,no,2\na.wav,,3\nTotal,,six\n")
    skipped = []
    assert [each.text for each in read_manifest(folder / "list.csv", skipped)] == ["yes"]
    assert [re.search(r"line (\d)", message)[1] for message in skipped] == ["2", "4", "5", "6"]


@pytest.mark.parametrize(
    ("content", "limit"),
    [("path,text\n" + "a\n" * 1_000_000, "1,000,000 lines"), ("path,text" + ",x" * 1000, "1,000 columns")],
    ids=["long", "wide"],
)
def test_a_table_past_a_limit_is_refused(folder, content, limit):
    with pytest.raises(InputError, match=rf"list\.csv.*the limit of {limit}"):
        read(folder, content)


def test_a_missing_or_oversized_manifest_is_refused(folder, monkeypatch):
    with pytest.raises(InputError, match=r"none\.csv: can't read the manifest: No such file"):
        read_manifest(folder / "none.csv")
    monkeypatch.setattr("avsr_torch.data.corpora.manifest.reader.MAX_FILE_BYTES", 20)
    with pytest.raises(InputError, match="larger than the limit of 20 bytes"):
        read(folder, CLEAN)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.sampled_from([*',;\t"\r\n\0 .1\\', "", "text"])), max_size=4))
def test_a_damaged_manifest_gives_rows_or_a_message(folder, edits):
    content = CLEAN
    for position, piece in edits:
        content = content[:position] + piece + content[position + 1 :]
    try:
        rows = read(folder, content)
    except InputError as error:
        assert "list.csv" in str(error)
    else:
        assert rows
        assert all(row.clip.path.is_file() and row.text for row in rows)


@settings(max_examples=300)
@given(st.sampled_from(sorted(FORMS)), st.randoms(use_true_random=True))
def test_damaged_bytes_of_any_form_give_rows_or_a_message(folder, form, random):
    data = FORMS[form].encode()
    for _ in range(random.randint(1, 3)):
        at, elsewhere = (random.randrange(len(data)) for _ in range(2))
        piece = random.choice([random.randbytes(1), data[elsewhere : elsewhere + 20], b"", b"@25", b"9" * 400, b"\0"])
        data = data[:at] + piece + data[at + random.randrange(6) :]
    try:
        rows = read(folder, data)
    except InputError as error:
        assert "list.csv" in str(error)
    else:
        assert rows
        assert all(row.clip.path.is_file() and 0 <= (row.clip.start or 0) < (row.clip.end or math.inf) for row in rows)
