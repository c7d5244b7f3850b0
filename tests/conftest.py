import os
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings."""
    if "AVSR_TEST_DATA" not in os.environ:
        pytest.skip("AVSR_TEST_DATA does not name a folder of real recordings")
    return Path(os.environ["AVSR_TEST_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AVSR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _head_start(request, _own_cache):
    """One of several processes trains the shared model first, so that the others need not wait for it later."""
    needed = any("synthetic_run" in getattr(item, "fixturenames", ()) for item in request.session.items)
    if needed and os.environ.get("PYTEST_XDIST_WORKER") == "gw0":
        request.getfixturevalue("synthetic_run")


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Makes a folder by `make(folder)` only once, however many processes run the tests."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def folder_of(name, make):
        with FileLock(shared / f"{name}.lock"):
            if not (done := shared / f"{name}.done").exists():
                make(shared / name)
                done.touch()
        return shared / name

    return folder_of


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    """A small corpus of drawn talking faces."""
    from avsr_torch.data.synthetic import write_corpus
    from tests.commands import SyntheticCorpus

    return SyntheticCorpus(*write_corpus(tmp_path_factory.mktemp("synthetic"), train=36, dev=8, test=8))


@pytest.fixture(scope="session")
def synthetic_run(synthetic, once):
    """The output folder of `avsr train` on that corpus, with default settings. Tests must not change it."""
    from tests.commands import DRAWN_FACE, avsr

    def train(directory):
        assert avsr("train", *synthetic.files, *DRAWN_FACE, "data.workers=0", f"output_dir={directory}") == 0

    return once("synthetic-run", train)
