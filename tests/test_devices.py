"""The recogniser and its training on a GPU: on a real one where there is one, and always on a pretended one."""

import copy
import os
import subprocess
import sys

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Recording
from avsr_torch.data.synthetic import FACE
from avsr_torch.data.synthetic.speech import PRONUNCIATIONS
from avsr_torch.decoding import Decoder
from avsr_torch.emissions.tied import untied
from avsr_torch.evaluation.experiments.results import read_json
from avsr_torch.features import lips
from avsr_torch.features.audio import MFCC, PLP, LogMel, SoundSource
from avsr_torch.training.running import trainers
from tests.commands import avsr
from tests.decoding.cases import GRAMMAR, TOKENS, noise, same, word_graphs
from tests.pretend_gpu import DEVICE, PretendGpu

SMALL_HYBRID = ["model=hybrid", "stages.networks.streams.video.members=1"]
SMALL_HYBRID += [
    "+stages.networks.streams.video.network.width=64",
    "+stages.networks.streams.video.network.channels=[8,16]",
]

AUDIO = "stages.networks.streams.audio"

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["pretended", pytest.param("cuda", marks=needs_cuda)])
def gpu(request):
    if request.param == "cuda":
        yield torch.device("cuda", 0)
    else:
        with PretendGpu():
            yield DEVICE


@pytest.fixture(scope="module")
def model(synthetic_run):
    return Recognizer.load(synthetic_run / "model")


@pytest.fixture(scope="module")
def utterance(synthetic):
    return read_manifest(synthetic.test)[0]


def words_of(transcript):
    return [value for word in transcript.words for value in (word.word, word.start, word.end, word.confidence)]


def close(values):
    return pytest.approx(values, abs=0.02)


def assert_measures_alike(source, clip, device):
    """To a hundredth of each measurement's range on average, as a GPU rounds otherwise and the tracker iterates."""
    expected, found = source(Recording(clip)), copy.deepcopy(source).to(device)(Recording(clip))
    assert {tensor.device for tensor in found} == {device}
    assert expected.valid.any() and torch.equal(found.valid.cpu(), expected.valid)
    assert ((found.values.cpu() - expected.values).abs().mean(0) <= 0.01 * expected.values.abs().amax(0)).all()


def test_the_pretended_gpu_refuses_what_cuda_does():
    faults = [
        lambda there: there + torch.ones(2),
        lambda there: torch.ones(2)[there.long()],
        lambda there: torch.tensor(0.0).add_(there.sum()),
        lambda there: there.clone().numpy(),
        lambda there: torch.rand(2, device=there.device, generator=torch.Generator()),
    ]
    for fault in faults:
        with pytest.raises(AssertionError, match="GPU"), PretendGpu():
            fault(torch.ones(2, device=DEVICE))
    with PretendGpu():
        there = torch.ones(2).to(DEVICE)[torch.tensor([0])] * torch.tensor(2.0)
        assert (there.device, there.cpu().numpy().tolist()) == (DEVICE, [2])


def decoder_and_batch(units, **settings):
    """A decoder, and scores, texts and lengths for it. The padding is NaN."""
    if units == "ctc":
        decoder, scores = Decoder.ctc(TOKENS, language=GRAMMAR, **settings), noise(4, 40, 4)
    else:
        decoder, scores = Decoder(word_graphs(), GRAMMAR, **settings), noise(4, 40, 14)
    lengths = torch.tensor([40, 0, 7, 23])
    scores[torch.arange(40) >= lengths[:, None]] = torch.nan
    return decoder, scores, ["a bb ab ba", "", "b", "ab a a"], lengths


@pytest.mark.parametrize("search", ["exact", "beam"])
@pytest.mark.parametrize("units", ["ctc", "hmm"])
def test_decoding_and_aligning_a_batch_follow_the_device(units, search, gpu):
    decoder, scores, texts, lengths = decoder_and_batch(units, search=search, word_penalty=0.3)

    def results(scores, lengths):
        running = decoder.start()
        for chunk in scores[0].split(15):
            running.accept(chunk)
        return [
            *decoder.decode(scores, lengths),
            *decoder.decode(scores, lengths, nbest=3),
            decoder.align(scores, texts, lengths),
            [running.partial(scores[0, :5]), *running.finalize()],
        ]

    expected = results(scores, lengths)
    assert list(map(len, expected[:4])) == [1, 0, 1, 1]
    assert all(map(same, results(scores.to(gpu), lengths.to(gpu)), expected))
    assert all(map(same, results(scores, lengths), expected))  # the graphs that it keeps are one for each device


@pytest.mark.parametrize("known", [True, False], ids=["texts", "grammar"])
@pytest.mark.parametrize("units", ["ctc", "hmm"])
def test_a_decoder_s_likelihood_and_its_gradient_stay_on_the_device(units, known, gpu):
    decoder, scores, texts, lengths = decoder_and_batch(units, word_penalty=0.3)

    def results(scores):
        found = decoder.log_likelihood(scores.requires_grad_(), texts if known else None, lengths.to(scores.device))
        return found.detach(), *torch.autograd.grad(found.sum(), scores)

    for found, expected in zip(results(scores.to(gpu)), results(scores), strict=True):
        assert found.device == gpu
        torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=1e-4)


def test_every_fusion_follows_the_device_and_comes_back(model, utterance, gpu, tmp_path):
    expected = {name: words_of(model.transcribe(utterance.clip, name)) for name in model.fusions}
    assert all(expected.values()) and "async" in expected  # the product HMM
    moved = copy.deepcopy(model).to(gpu)  # with the networks that it has expanded on the CPU
    assert {tensor.device for tensor in (*moved.parameters(), *moved.buffers())} == {gpu}
    for name, words in expected.items():
        assert words_of(moved.transcribe(utterance.clip, name)) == close(words)
    moved.save(tmp_path / "model")
    for back in (Recognizer.load(tmp_path / "model"), moved.cpu()):
        assert back.device.type == "cpu"
        assert words_of(back.transcribe(utterance.clip)) == expected[model.default_fusion]


def test_aligning_listening_and_tensors_follow_the_device(model, utterance, gpu):
    def results(recogniser):
        sound = Recording(utterance.clip).sound(16000).to(recogniser.device)
        listener = recogniser.listen(16000, 25)
        events = listener.feed(audio=sound)
        events += [event for frames in Recording(utterance.clip).frames() for event in listener.feed(video=frames)]
        return (
            words_of(recogniser.align(utterance.clip, utterance.text)),
            words_of(recogniser.transcribe(audio=sound, sample_rate=16000)),
            [event.text for event in (*events, *listener.finish()) if event.final],
        )

    expected = results(model)
    assert all(expected)
    assert results(copy.deepcopy(model).to(gpu)) == tuple(map(close, expected))


def test_the_sounds_measures_follow_the_device(utterance, gpu):
    for measure in (MFCC(), PLP(), LogMel()):
        assert_measures_alike(SoundSource({"only": measure}), utterance.clip, gpu)


def lip_source(locator):
    measures = {kind.__name__: kind() for kind in (lips.Pixels, lips.LipGeometry, lips.LipShape, lips.LipProfiles)}
    return lips.LipSource(lips.MouthTracker(locator), measures, lips.LipContours())


def test_the_lip_pipeline_follows_the_device_on_a_drawn_face(utterance, gpu):
    assert_measures_alike(lip_source(lips.FixedFace(**FACE)), utterance.clip, gpu)


def test_the_lip_pipeline_follows_the_device(real_data, gpu, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(real_data / "torch_home"))
    source = lip_source(lips.FaceDetector())
    source.prepare()
    assert_measures_alike(source, next(real_data.glob("grid/s1/lrarzn.*")), gpu)  # its first frames have no face


def epochs(count):
    return [f"stages.networks.streams.{name}.schedule.epochs={count}" for name in ("audio", "video")]


@pytest.fixture
def trains_on_the_pretended_gpu(monkeypatch):
    def on_gpu(trainer, start=pl.Trainer.__init__, **settings):
        start(trainer, **settings | {"accelerator": "cpu", "strategy": SingleDeviceStrategy(DEVICE)})

    monkeypatch.setattr(pl.Trainer, "__init__", on_gpu)
    monkeypatch.setattr(CPUAccelerator, "setup_device", lambda *_: None)
    monkeypatch.setattr(trainers, "available", lambda _: str(DEVICE))


def test_every_stage_of_training_keeps_to_the_pretended_gpu(synthetic, tmp_path, trains_on_the_pretended_gpu):
    settings = [*synthetic.overrides, *SMALL_HYBRID, *epochs(2), "trainer.precision=32-true"]
    with PretendGpu() as pretended:
        assert avsr("train", *settings, f"output_dir={tmp_path}") == 0
    assert pretended.calls > 1000


PHONE_NETWORKS = [*SMALL_HYBRID, f"+{AUDIO}.network.width=64", *epochs(10), "rules=[weighted]", "stages.weighting=null"]


@pytest.mark.parametrize("kind", [[], PHONE_NETWORKS], ids=["gaussians", "networks"])
def test_phones_train_adapt_and_fuse_on_the_device(synthetic, tmp_path, gpu, kind, request):
    if request.node.callspec.params["gpu"] == "pretended":
        request.getfixturevalue("trains_on_the_pretended_gpu")
    brief = "stages.confidence=null", "stages.weighting.epochs=1", "stages.weighting.copies=8", "model.mixtures=2"
    assert (
        avsr(
            "train",
            *synthetic.phones,
            "grammar=null",
            *brief,
            *kind,
            "trainer.precision=32-true",
            f"output_dir={tmp_path}",
        )
        == 0
    )
    model, clips = Recognizer.load(tmp_path / "model"), read_manifest(synthetic.dev)
    assert {"video", "weighted", "async", *([] if kind else ["msp", "adaptive", "async_adaptive"])} < set(model.fusions)
    assert all(untied(model.scorer.emissions[name]).num_states <= model.words.num_columns for name in model.streams)
    rates = read_json(tmp_path / "training.json")["dev_wer"]
    assert max(rates[name] for name in model.fusions if name != "video") <= 0.15 and rates["video"] <= 0.6
    moved = copy.deepcopy(model).to(gpu).adapted([each.clip for each in clips])
    assert bool(moved.pipeline().transforms) == (not kind)
    assert moved.transcribe(clips[0].clip, "async").text == clips[0].text
    phones = moved.align(clips[0].clip, clips[0].text, "async").phones
    assert " ".join(each.word for each in phones) == " ".join(map(PRONUNCIATIONS.get, clips[0].text.split()))


@needs_cuda
@pytest.mark.parametrize(
    "settings",
    [
        ["trainer=gpu"],
        ["trainer=ddp"],
        ["trainer=mixed", *SMALL_HYBRID, *epochs(30)],
        ["trainer=mixed", "trainer.precision=16-mixed", *SMALL_HYBRID, *epochs(30)],
    ],
    ids=["gpu", "ddp", "bfloat16", "float16"],
)
def test_a_model_trained_with_cuda_is_as_good_on_a_machine_without_a_gpu(synthetic, tmp_path, settings):
    assert avsr("train", *synthetic.overrides, *settings, f"output_dir={tmp_path}/run") == 0
    test = ["evaluate", f"model_dir={tmp_path}/run/model", f"data.test={synthetic.test}"]
    assert avsr(*test, "trainer=gpu", f"output_dir={tmp_path}/gpu") == 0
    command = [sys.executable, "-c", "from avsr_torch.cli.main import main; raise SystemExit(main())", *test]
    subprocess.run([*command, f"output_dir={tmp_path}/cpu"], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    on_gpu, on_cpu = (read_json(tmp_path / name / "metrics.json")["wer"] for name in ("gpu", "cpu"))
    assert on_cpu == on_gpu <= 0.2
