import hashlib
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random

import pytest

from evaluation.download import Archive, offer
from m2a.cli import plain_console
from m2a.errors import DataError

CONTENT = Random(0).randbytes(300_000)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (tmp_path / "fog.npy").write_bytes(CONTENT)
    with tarfile.open(tmp_path / "set.tar", "w") as tar:
        tar.add(tmp_path / "fog.npy", "set/fog.npy")
    whole = (tmp_path / "set.tar").read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.starts.append(int(self.headers["Range"].removeprefix("bytes=").rstrip("-")))
            rest = whole[server.starts[-1] :] if server.resumes else whole
            self.send_response(206 if server.resumes else 200)
            self.send_header("Content-Length", str(len(rest)))
            self.end_headers()
            self.wfile.write(rest[:100_000] if server.breaks and len(server.starts) == 1 else rest)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.starts, server.resumes, server.breaks = [], True, True
        server.archive = Archive(1, "set.tar", hashlib.md5(whole).hexdigest(), 2.9, ["fog"])
        monkeypatch.setenv("M2A_ZENODO_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_goes_on_and_is_fetched_only_once(mirror, tmp_path, resumes):
    mirror.resumes, arguments = resumes, ([mirror.archive], tmp_path / "cache", plain_console())
    with pytest.raises(DataError, match=r"2\.9 GB"):
        offer(*arguments, agreed=False)
    with pytest.raises(DataError, match="resume"):
        offer(*arguments, agreed=True)
    for agreed in (True, False):
        assert (offer(*arguments, agreed=agreed) / "set/fog.npy").read_bytes() == CONTENT
    assert mirror.starts == [0, 100_000]


def test_a_wrong_checksum_unpacks_nothing(mirror, tmp_path):
    mirror.breaks = False
    with pytest.raises(DataError, match="checksum"):
        offer([replace(mirror.archive, md5="0")], tmp_path / "cache", plain_console(), agreed=True)
    assert list((tmp_path / "cache").iterdir()) == []
