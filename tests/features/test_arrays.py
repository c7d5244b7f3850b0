import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from avsr_torch.data.cache import content_digest
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media.arrays import open_recording
from avsr_torch.errors import InputError
from avsr_torch.features.arrays import ArraySource
from avsr_torch.features.stream import Stream
from avsr_torch.recognition.components import build, describe
from avsr_torch.training.rules import weighted_product


def manifest(folder, *lines):
    for name in "abc":
        np.save(folder / f"{name}.npy", np.arange(50) + ord(name))
    (folder / "clips.csv").write_text("\n".join(lines))
    return read_manifest(folder / "clips.csv")


@pytest.mark.parametrize("rate", [2, 25, 29.97, 100, 250, 1000])
def test_any_frame_rate_reaches_the_common_clock_on_time(rate):
    times = (np.arange(round(4 * rate)) + 0.5) / rate
    stream = Stream(ArraySource("x", 1, rate))
    values, clock, valid = stream(stream.source(open_recording({"x": times})))
    assert len(valid) == 400 and valid.all()
    assert_close(values[:, 0], clock.float(), atol=0.51 / min(rate, 100), rtol=0)


def test_a_fast_stream_is_averaged_and_not_sampled():
    flicker = np.tile([1.0, -1.0], 200)
    assert not ArraySource("x", 1, 400)(open_recording({"x": flicker})).values.any()


def test_nan_marks_a_gap_and_reaches_no_feature():
    values = torch.ones(50, 2)
    values[10:20, 1] = torch.nan
    stream = Stream(ArraySource("x", 2, 50))
    features, _, valid = stream(stream.source(open_recording({"x": values})))
    assert features.isfinite().all()
    assert (~valid).nonzero()[:, 0].tolist() == list(range(20, 40))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.array([{"a": 1}], dtype=object), "free of pickles"),
        (np.zeros((5, 3)), r"has shape \[frames, 2\], got \[5, 3\]"),
        (np.zeros((5, 2, 1)), r"got float64 of shape \[5, 2, 1\]"),
        (np.zeros((5, 2), complex), "expected real numbers"),
        (np.full((5, 2), np.inf), "infinite"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, values, cause):
    np.save(tmp_path / "bad.npy", values)
    with pytest.raises(InputError, match=f"bad.npy: .*{cause}"):
        ArraySource("x", 2, 25)(open_recording({"x": tmp_path / "bad.npy"}))


@pytest.mark.parametrize("kept", [0, 20, 200])
def test_a_truncated_file_is_refused(tmp_path, kept):
    np.save(path := tmp_path / "cut.npy", np.ones((50, 2)))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut\.npy: this is not a whole"):
        ArraySource("x", 2, 25)(open_recording({"x": path}))


@pytest.mark.parametrize("values", [np.ones((4, 2), ">f4"), np.ones((4, 2), "u1"), np.ones((2, 4), "f2").T])
def test_any_type_and_layout_of_real_numbers_is_read(tmp_path, values):
    np.save(tmp_path / "x.npy", values)
    assert_close(ArraySource("x", 2, 25)(open_recording({"x": tmp_path / "x.npy"})).values, torch.ones(4, 2))


def test_a_manifest_names_streams_and_rates_and_cuts_them(tmp_path):
    rows = "hi,0.2,0.4,a.npy,b.npy", "hi,0.2,0.4,a.npy,c.npy", "hi,,,,c.npy"
    first, second, third = manifest(tmp_path, "text,start,end,EMG@50,lips @ 29.97", *rows)
    assert [(each.stream, each.rate) for each in first.clip.arrays] == [("EMG", 50), ("lips", 29.97)]
    source = ArraySource("EMG", 1, 1000)
    assert source(open_recording(first.clip)).values[:, 0].tolist() == list(range(107, 117))
    assert len(source(open_recording(third.clip)).valid) == 0
    assert content_digest(first.clip) != content_digest(second.clip)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["text,lips", "hi,a.npy"], "a column named STREAM@RATE"),
        (["path,text", "a.npy,hi"], "a column named STREAM@RATE"),
        (["text,lips@0", "hi,a.npy"], "frames a second"),
        (["text,lips@25,lips@50", "hi,a.npy,b.npy"], "two columns hold the stream 'lips'"),
        (["text,lips@25", "hi,"], "line 2: the path is empty, and so are the features"),
        (["text,lips@25", "hi,d.npy"], "there is no file 'd.npy'"),
    ],
)
def test_a_mistake_in_the_manifest_is_explained(tmp_path, lines, cause):
    with pytest.raises(InputError, match=cause):
        manifest(tmp_path, *lines)


@pytest.mark.parametrize(
    ("streams", "weights"),
    [("audio video", [0.7, 0.3]), ("audio emg", [0.7, 0.3]), ("a b", [0.5, 0.5]), ("audio video c", [0.7, 0.3, 1 / 3])],
)
def test_the_weighted_rule_weights_every_stream(streams, weights):
    rule = weighted_product(dict.fromkeys(streams.split(), 4), {"audio": 0.7, "video": 0.3})
    assert list(rule.weights.values()) == pytest.approx(weights)


def test_a_class_with_a_built_in_name_is_never_loaded_as_the_built_in_one():
    class SingleStream(nn.Module):
        def __init__(self, stream):
            super().__init__()
            self.stream = stream

    described = describe(SingleStream("audio"))
    assert isinstance(build(described, [SingleStream]), SingleStream)
    with pytest.raises(ValueError, match="not a built-in component"):
        build(described)
