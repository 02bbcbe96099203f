"""Stores that refuse part of what is asked of them, or leave it in doubt."""

import errno
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from m2a import Stream
from service.errors import StoreError
from service.storage.folder import FolderStore
from service.storage.notes import Notes
from service.storage.s3 import S3Store
from service.storage.saves import Saves
from tests.support.processes import free_port


class WithoutDeletes(FolderStore):
    def delete(self, key):
        raise StoreError("access denied")


class Unconfirming(FolderStore):
    """Every other write arrives, and its answer doesn't."""

    writes = 0

    def create(self, key, data):
        created, self.writes = super().create(key, data), self.writes + 1
        if self.writes % 2:
            raise StoreError("timed out")
        return created


def with_seed(vit, seed):
    return Stream(vit, seed=seed).state


def test_a_store_that_denies_deletes_keeps_every_step_and_still_forgets(vit, tmp_path, caplog):
    saves = Saves(WithoutDeletes(tmp_path), pytest.fail)
    revisions = [saves.save("tank", vit, n, "us", with_seed(vit, n), Notes()) for n in range(8)]
    assert revisions == [1, 2, 3, 4, 5, 6, 7, 8]
    assert saves.load("tank", lambda _: vit).state.settings.seed == 7
    assert "old saves can't be removed" in caplog.text

    assert saves.delete("tank") is False
    deleted = saves.load("tank", lambda _: vit)
    assert deleted.state is None
    saves.save("tank", vit, deleted.revision, "us", with_seed(vit, 9), Notes())
    assert [saves.peek(saves.of("tank"), lambda _: vit)[0].seed, len(saves.of("tank").live)] == [
        9,
        1,
    ]


def test_a_write_that_seemed_to_fail_is_not_taken_for_another_servers(vit, tmp_path):
    saves = Saves(Unconfirming(tmp_path), pytest.fail)
    with pytest.raises(StoreError):
        saves.save("tank", vit, 0, "us", with_seed(vit, 1), Notes())
    assert (
        saves.is_overtaken("tank", vit, 0, "us"),
        saves.is_overtaken("tank", vit, 0, "them"),
    ) == (
        False,
        True,
    )
    assert saves.save("tank", vit, 0, "them", with_seed(vit, 3), Notes()) is None
    assert saves.save("tank", vit, 0, "us", with_seed(vit, 2), Notes()) == 2
    assert saves.load("tank", lambda _: vit).state.settings.seed == 2


def test_a_folder_that_cannot_be_opened_to_sync_it_as_on_windows(tmp_path, monkeypatch):
    def open_files_only(path, *arguments, open=os.open):
        if os.path.isdir(path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return open(path, *arguments)

    monkeypatch.setattr(os, "open", open_files_only)
    store = FolderStore(tmp_path)
    assert [store.create("streams/a/1", data) for data in (b"first", b"second")] == [True, False]
    assert store.read("streams/a/1") == b"first"


@pytest.fixture
def strict_bucket(monkeypatch):
    """It rejects boto3's own checksums, as some stores do, and answers 409 as often as told."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status, code = 200, ""
            if any("checksum" in name.lower() for name in self.headers):
                status, code = 400, "InvalidRequest"
            elif bucket.conflicts:
                bucket.conflicts -= 1
                status, code = 409, "ConditionalRequestConflict"
            else:
                bucket.written.append(body)
            reply = f"<Error><Code>{code}</Code></Error>".encode() if code else b""
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as bucket:
        threading.Thread(target=bucket.serve_forever, daemon=True).start()
        bucket.store = S3Store("s3://farm", f"http://127.0.0.1:{bucket.server_port}")
        bucket.written = []
        yield bucket
        bucket.shutdown()


def test_s3s_conflict_is_tried_again_but_not_for_ever(strict_bucket):
    strict_bucket.conflicts = 2
    assert strict_bucket.store.create("a", b"state")
    strict_bucket.conflicts = 100
    with pytest.raises(StoreError, match="ConditionalRequestConflict"):
        strict_bucket.store.create("b", b"other")
    assert strict_bucket.written == [b"state"]


def test_a_store_on_this_machine_is_reached_without_the_proxy(strict_bucket, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    strict_bucket.conflicts = 0
    assert S3Store("s3://farm", f"http://127.0.0.1:{strict_bucket.server_port}").create("a", b"x")
    assert strict_bucket.written == [b"x"]
