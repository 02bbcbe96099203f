import json

import numpy as np
import pytest
from PIL import Image

import m2a
from m2a.client.uploads import Uploads
from m2a.errors import ImageTooLargeError
from m2a.media import read_image
from tests.support.cameras import web_server

NOISE = np.random.default_rng(0).integers(0, 256, (37, 51, 3), np.uint8)
BMP, TIFF = b"BM", b"II"


@pytest.mark.parametrize(
    ("url", "kinds"), [("http://[::1]:8000", [BMP, BMP, TIFF]), ("http://farm", [TIFF] * 3)]
)
def test_pixels_lose_nothing_and_are_plain_only_within_a_machine_and_a_limit(
    monkeypatch, url, kinds
):
    monkeypatch.setattr("m2a.client.uploads.PLAIN_BYTES", 2 * NOISE.size)
    uploads, images = Uploads(url), [NOISE, Image.fromarray(NOISE).convert("LA"), NOISE[..., 0]]
    for image in images:
        uploads.add("image", image)
    assert [content[:2] for _, content in uploads.files] == kinds
    for image, (_, content) in zip(images, uploads.files, strict=True):
        assert np.array_equal(read_image(content), read_image(image))


def test_a_snapshot_that_is_turned_away_goes_again_whole(monkeypatch, tmp_path):
    monkeypatch.setattr("m2a.client.uploads.PIECE_BYTES", 1000)
    monkeypatch.setattr("m2a.client.http.retry_seconds", lambda _: 0)
    (tmp_path / "saved").write_bytes(NOISE.tobytes())
    bodies = []

    def respond(request):
        bodies.append(request.body)
        request.begin(503 if len(bodies) == 1 else 200)
        request.wfile.write(b"{}")

    with web_server(respond) as host:
        m2a.Client(host).stream().restore(tmp_path / "saved")
    assert bodies == [NOISE.tobytes()] * 2


def test_pixels_that_are_too_large_for_a_proxy_go_again_as_png():
    guess, sizes = {"label": "cod", "index": 0, "confidence": 0.9}, []

    def respond(request):
        sizes.append(len(request.body))
        request.begin(413 if sizes[-1] > 5000 else 200)
        if sizes[-1] <= 5000:
            request.wfile.write(json.dumps({"predictions": [guess | {"top": []}]}).encode())

    with web_server(respond) as host:
        stream = m2a.Client(host).stream()
        assert stream.predict(iter([Image.new("RGB", (99, 99))]))[0].label == "cod"
        for too_large in (NOISE, b"a file" * 1000):
            with pytest.raises(ImageTooLargeError):
                stream.predict(too_large)
    assert [size > 5000 for size in sizes] == [True, False, True, True, True]
