"""Every request here goes to a server that the test starts on the loopback interface."""

import io
import stat
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from avsr_torch.data.corpora import download
from avsr_torch.data.corpora.grid import read_grid
from tests.commands import avsr


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


class Record(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/files/").removesuffix("?download=1")
        self.server.asked.append(name)
        if name not in self.server.archives:
            self.send_error(404)
            return
        body = self.server.archives[name]
        self.send_response(200)
        if self.server.states_size:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:-30] if name == self.server.cut_short else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Record) as server:
        server.asked, server.cut_short, server.states_size = [], None, True
        server.archives = {
            "alignments.zip": zipped({"alignments/s2/bbaf2n.align": "0 9 sil\r\n9 20 bin\r\n"}),
            "s1.zip": zipped({"s1/": "", "s1/bbaf2n.mpg": "one", "s1/.DS_Store": "", "__MACOSX/s1/._bbaf2n.mpg": ""}),
            "s2.zip": zipped({"s2/lgbs8p.mpg": "two", "s1/bbaf2n.mpg": "not its own"}),
        }
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my corpus"


@pytest.fixture
def fetch(server, out):
    url = f"http://127.0.0.1:{server.server_port}/files/"
    return lambda *speakers: avsr("download", "grid", "--speakers", *speakers, "--out", out, "--url", url)


def contents(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_chosen_speakers_arrive_ready_to_read_with_progress_and_credit(fetch, out, capsys):
    assert fetch(1, 2) == 0
    assert contents(out) == ["alignments/s2/bbaf2n.align", "s1/bbaf2n.mpg", "s2/lgbs8p.mpg"]
    assert (out / "s1/bbaf2n.mpg").read_text() == "one"
    assert [each.text for each in read_grid(out)] == ["bin", "lay green by s eight please"]
    printed = capsys.readouterr()
    assert "Cooke" in printed.out
    assert "CC BY 4.0" in printed.out
    assert "s2.zip" in printed.err


@pytest.mark.parametrize("states_size", [True, False])
def test_a_broken_connection_leaves_nothing_and_the_next_run_goes_on(server, fetch, out, states_size):
    server.cut_short, server.states_size = "s2.zip", states_size
    assert fetch(1, 2) == 1
    assert sorted(path.name for path in out.iterdir()) == ["alignments", "s1"]
    server.cut_short, server.asked = None, []
    assert fetch(1, 2) == 0
    assert server.asked == ["s2.zip"]
    assert (out / "s2/lgbs8p.mpg").read_text() == "two"


def test_nothing_that_exists_is_replaced(fetch, out, capsys):
    (out / "s1").mkdir(parents=True)
    (out / "alignments").mkdir()
    for name in ("s1/bbaf2n.mpg", "s1.zip", "s2"):
        (out / name).write_text("mine")
    assert fetch(1, 2) == 1
    assert "s2: is in the way" in capsys.readouterr().err
    assert [(out / name).read_text() for name in ("s1/bbaf2n.mpg", "s1.zip", "s2")] == ["mine"] * 3
    assert (out / "alignments/s2/bbaf2n.align").exists()


BAD_ARCHIVES = {
    "points outside": zipped({"s1/a.mpg": "", "s1/../../../escaped": ""}),
    "outside its folder": zipped({"s1\\..\\..\\..\\escaped": ""}),
    "is a link": zipped({link("s1/up"): "..", "s1/up/escaped": ""}),
    "unpacks to more than the limit": zipped({"s1/a.mpg": bytes(10_001)}),
    "larger than the limit": bytes(10_001),
    "Bad CRC": zipped({"s1/a.mpg": "", "s1/b.mpg": "sound"}, zipfile.ZIP_STORED).replace(b"sound", b"wound"),
    "not a zip archive": b"<html>Down for maintenance</html>",
    "no files in a folder named s1": zipped({"s9/a.mpg": ""}),
}


@pytest.mark.parametrize("message", BAD_ARCHIVES)
def test_a_bad_archive_is_refused_and_leaves_nothing(server, fetch, tmp_path, out, capsys, monkeypatch, message):
    monkeypatch.setattr(download, "MAX_BYTES", 10_000)
    server.archives["s1.zip"] = BAD_ARCHIVES[message]
    assert fetch(1) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in out.iterdir()] == ["alignments"]
    assert contents(tmp_path) == ["my corpus/alignments/s2/bbaf2n.align"]


def test_an_absolute_path_in_an_archive_is_refused(server, fetch, tmp_path):
    server.archives["s1.zip"] = zipped({"s1/a.mpg": "", str(tmp_path / "escaped"): ""})
    assert fetch(1) == 1
    assert not (tmp_path / "escaped").exists()


def test_a_speaker_without_video_and_a_missing_archive_are_named(server, fetch, capsys):
    assert fetch(1, 21) == 1
    assert "none of [21]" in capsys.readouterr().err
    assert not server.asked
    assert fetch(3) == 1
    assert "s3.zip: can't be fetched (HTTP Error 404" in capsys.readouterr().err
