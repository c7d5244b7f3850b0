"""Trains and tests Kaldi's speaker-adapted triphones and ours, one after the other on the same cores and WAV files.

    python scripts/benchmark_kaldi.py ~/kaldi corpus corpus/words.dict corpus/lm.arpa --work /tmp/both

The corpus's folder has train.csv, dev.csv and test.csv, with speakers. Kaldi's programs are those that are built in the
checkout, or else those on the PATH. Each system chooses its weights on dev. Converting the sound is not timed.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import time
import wave
from pathlib import Path

from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Recording
from avsr_torch.language import Pronunciations, split_words

PARTS, RATE = ("train", "dev", "test"), 16000
LM_WEIGHTS = range(7, 23)
# The settings of Kaldi's own recipes: egs/an4 for under an hour of speech, and egs/mini_librispeech for more.
SMALL = {"first": "1800 9000", "later": "1800 9000", "boost": 1, "splice": 4}
SMALL |= {"beams": "--first-beam 16 --beam 20 --lattice-beam 10", "start": 10**9}
LARGE = {"first": "2000 10000", "later": "2500 15000", "boost": 1.25, "splice": 3, "beams": "", "start": 500}


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_data(corpus, work):
    """A Kaldi data folder for each part, which both systems read. Returns the training clips' number and seconds."""
    sizes = {}
    for part in PARTS:
        clips = sorted((f"{e.speaker}+{n:07}", e) for n, e in enumerate(read_manifest(corpus / f"{part}.csv")))
        folder, samples = work / "data" / part, 0
        write_lines(folder / "wav.scp", (f"{name} {work}/wav/{part}/{name}.wav" for name, _ in clips))
        write_lines(folder / "text", (" ".join([name, *split_words(each.text)]) for name, each in clips))
        write_lines(folder / "utt2spk", (f"{name} {each.speaker}" for name, each in clips))
        (work / "wav" / part).mkdir(parents=True)
        for name, each in clips:
            sound = (Recording(each.clip).sound(RATE).clamp(-1, 1) * 32767).round().short()
            with wave.open(str(work / "wav" / part / f"{name}.wav"), "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes(sound.numpy().tobytes())
            samples += len(sound)
        sizes[part] = len(clips), samples / RATE
    return sizes["train"]


def write_language(dictionary, lm, work):
    """Kaldi keeps the vowels' stress, and may ask about it."""
    words, folder = Pronunciations.read(dictionary, keep_stress=True), work / "data" / "dict"
    by_vowel, by_stress = {}, {}
    for unit in words.units:
        base = unit.rstrip("012")
        by_vowel.setdefault(base, []).append(unit)
        by_stress.setdefault(unit[len(base) :], []).append(unit)
    entries = (" ".join([word, *way.units]) for word in words for way in words[word])
    write_lines(folder / "lexicon.txt", ["<unk> SPN", *entries])
    write_lines(folder / "nonsilence_phones.txt", map(" ".join, by_vowel.values()))
    write_lines(folder / "silence_phones.txt", ["SIL", "SPN"])
    write_lines(folder / "optional_silence.txt", ["SIL"])
    write_lines(folder / "extra_questions.txt", ["SIL SPN", *map(" ".join, by_stress.values())])
    text = (gzip.decompress(lm.read_bytes()) if lm.suffix == ".gz" else lm.read_bytes()).decode().lower()
    (work / "lm.gz").write_bytes(gzip.compress(text[re.search(r"^\\data\\", text, re.M).start() :].encode(), 1))


def kaldi_steps(sizes, jobs, clips):
    def features(part):
        speakers = f"utils/utt2spk_to_spk2utt.pl data/{part}/utt2spk > data/{part}/spk2utt"
        return [speakers, f"steps/make_mfcc.sh {nj} data/{part}", f"{cmvn} data/{part}"]

    def decode(part):
        options = f"{nj} --skip-scoring true {sizes['beams']}"
        return [*features(part), f"steps/decode_fmllr.sh {options} {graph} data/{part} exp/sat/{part}"]

    nj, boost, lang = f"--nj {jobs}", f"--boost-silence {sizes['boost']}", "data/train data/lang"
    cmvn, graph = "steps/compute_cmvn_stats.sh", "exp/sat/graph"
    splice = f"--splice-opts '--left-context={sizes['splice']} --right-context={sizes['splice']}'"
    weights = f"--stats false --min-lmwt {LM_WEIGHTS[0]} --max-lmwt {LM_WEIGHTS[-1]}"
    return {
        "train": [
            *features("train"),
            "utils/prepare_lang.sh data/dict '<unk>' data/tmp data/lang",
            f"utils/subset_data_dir.sh --shortest data/train {min(sizes['start'], clips)} data/start",
            f"steps/train_mono.sh {nj} {boost} data/start data/lang exp/mono",
            f"steps/align_si.sh {nj} {boost} {lang} exp/mono exp/mono_ali",
            f"steps/train_deltas.sh {boost} {sizes['first']} {lang} exp/mono_ali exp/deltas",
            f"steps/align_si.sh {nj} {lang} exp/deltas exp/deltas_ali",
            f"steps/train_lda_mllt.sh {splice} {sizes['later']} {lang} exp/deltas_ali exp/lda",
            f"steps/align_si.sh {nj} --use-graphs true {lang} exp/lda exp/lda_ali",
            f"steps/train_sat.sh {sizes['later']} {lang} exp/lda_ali exp/sat",
        ],
        "tune": [
            "utils/format_lm.sh data/lang lm.gz data/dict/lexicon.txt data/lang_test",
            f"utils/mkgraph.sh data/lang_test exp/sat {graph}",
            *decode("dev"),
            f"steps/score_kaldi.sh {weights} data/dev {graph} exp/sat/dev",
        ],
        "decode": decode("test"),
        "score": [f"steps/score_kaldi.sh {weights} data/test {graph} exp/sat/test"],
    }


def timed(command, work, environment):
    """The seconds that it took, and the GB of its largest process."""
    start = time.perf_counter()
    with (work / "log").open("a") as log:
        process = subprocess.Popen(command, cwd=work, env=os.environ | environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[-1]} failed: see {work / 'log'}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def run_kaldi(checkout, work, jobs, clips, seconds):
    scripts = next(each for each in (checkout / "egs/wsj/s5", checkout) if (each / "steps").is_dir())
    for name in "steps", "utils":
        (work / name).symlink_to(scripts / name)
    write_lines(work / "path.sh", [])
    write_lines(work / "conf/mfcc.conf", ["--use-energy=false"])
    paths = [work / "utils", work / "utils/parallel", *checkout.glob("src/*bin"), checkout / "tools/openfst/bin"]
    environment = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    environment |= {"LC_ALL": "C", "PATH": os.pathsep.join([*map(str, paths), os.environ["PATH"]])}
    steps = kaldi_steps(SMALL if seconds < 3600 else LARGE, jobs, clips)
    found = {name: timed(["bash", "-ec", "\n".join(own)], work, environment) for name, own in steps.items()}
    best = Path((work / "exp/sat/dev/scoring_kaldi/best_wer").read_text().split()[-1]).name
    wer = float(re.search(r"%WER ([\d.]+)", (work / "exp/sat/test" / best).read_text())[1])
    memory = max(each[1] for each in found.values())
    return found["train"][0], found["train"][0] + found["tune"][0], found["decode"][0], memory, wer


def run_ours(dictionary, lm, work, jobs):
    """Each command starts with an empty cache of features. Training alone is a run of its own, without tuning."""

    def avsr(name, *arguments):
        environment = {"OMP_NUM_THREADS": str(jobs), "AVSR_CACHE": str(work / "caches" / name)}
        command = [Path(sys.executable).with_name("avsr"), *arguments, "trainer=cpu", f"output_dir={name}"]
        return timed(command, work, environment)

    train = ["train", "data.train=data/train", "data.dev=data/dev", f"pronunciations={dictionary}"]
    alone = avsr("alone", *train, "stages.balance=null", "stages.confidence=null")
    tuned = avsr("tuned", *train, f"lm={lm}")
    decoded = avsr("tested", "evaluate", "model_dir=tuned/model", "data.test=data/test")
    wer = 100 * json.loads((work / "tested/metrics.json").read_text())["wer"]
    return alone[0], tuned[0], decoded[0], max(alone[1], tuned[1], decoded[1]), wer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "kaldi", "corpus", "dictionary", "lm":
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--work", type=lambda path: Path(path).absolute(), required=True, help="a new folder")
    parser.add_argument("--jobs", type=int, default=2, help="the cores of each system")
    options = parser.parse_args()
    work = options.work
    work.mkdir(parents=True)
    clips, seconds = write_data(options.corpus, work)
    write_language(options.dictionary, options.lm, work)
    ours = run_ours(options.dictionary, options.lm, work, options.jobs)
    theirs = run_kaldi(options.kaldi, work, options.jobs, clips, seconds)
    print("| | avsr-torch | Kaldi | Kaldi / ours |\n|---|---|---|---|")
    titles = "Training, s", "With the graph and tuning on dev, s", "Decoding test, s", "Largest process, GB", "WER, %"
    for title, digits, own, other in zip(titles, (0, 0, 0, 1, 2), ours, theirs, strict=True):
        print(f"| {title} | {own:.{digits}f} | {other:.{digits}f} | {other / max(own, 1e-9):.1f} |")


if __name__ == "__main__":
    main()
