"""Clips made by ffmpeg, and a web server that offers pictures and video as cameras do."""

import base64
import hashlib
import re
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from itertools import count

from tests.support.processes import component
from tests.support.scenes import scene

PART = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {size}\r\n\r\n{jpeg}\r\n"


def make_clip(path, options="", seconds=4, rate=10):
    pattern = f"testsrc2=size=160x120:rate={rate}:duration={seconds}"
    command = [component("ffmpeg"), "-v", "error", "-f", "lavfi", "-i", pattern]
    subprocess.run([*command, *options.split(), path], check=True, stdin=subprocess.DEVNULL)
    return path


def picture(seed=0, kind="JPEG"):
    file = BytesIO()
    scene(seed, (160, 120)).save(file, kind)
    return file.getvalue()


def certificate(folder, name, host="IP:127.0.0.1", *more):
    """A certificate, which is its own authority unless `more` names one, and its key."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    make = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    more = ["-addext", f"subjectAltName={host}", "-keyout", key, "-out", cert, *more]
    subprocess.run([component("openssl"), *make.split(), *more], check=True, capture_output=True)
    return cert, key


def noting(asked, respond):
    return lambda request: (asked.append(request), respond(request))


@contextmanager
def web_server(respond, certificate=None):
    """The address of a server that calls `respond(request)` for each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with suppress(ConnectionError, ssl.SSLError):
                respond(self)

        do_POST = do_CONNECT = do_GET

        def begin(self, status=200, **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(*certificate)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def files(folder, ranges=False, length=True, hang_up_after=None):
    def respond(request):
        path = folder / request.path.split("?")[0].lstrip("/")
        if not path.is_file():
            return request.begin(404, Content_Length=0)
        content, headers = path.read_bytes(), {}
        if ranges and (asked := re.match(r"bytes=(\d+)-", request.headers.get("Range", ""))):
            headers["Content_Range"] = f"bytes {asked[1]}-{len(content) - 1}/{len(content)}"
            content = content[int(asked[1]) :]
        status = 206 if headers else 200
        request.begin(status, **headers, **({"Content_Length": len(content)} if length else {}))
        return request.wfile.write(content[:hang_up_after])

    return respond


def mjpeg(rate, part=PART, content_type="multipart/x-mixed-replace; boundary=frame"):
    def respond(request):
        request.begin(Content_Type=content_type)
        for number in count():
            jpeg = picture(number)
            request.wfile.write(part.replace(b"{size}", b"%d" % len(jpeg)).replace(b"{jpeg}", jpeg))
            time.sleep(1 / rate)

    return respond


def behind_login(respond, scheme, user, password):
    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def is_right(given):
        if scheme == "Basic":
            return given == f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"
        said = dict(re.findall(r'(\w+)="?([^",]*)', given))
        nonces = [said.get(name, "") for name in ("nonce", "nc", "cnonce", "qop")]
        secret, target = md5(user, "camera", password), md5("GET", said.get("uri", ""))
        return said.get("response") == md5(secret, *nonces, target)

    def guarded(request):
        if is_right(request.headers.get("Authorization", "")):
            return respond(request)
        challenge = f'{scheme} realm="camera", nonce="1f2e", qop="auth"'
        return request.begin(401, WWW_Authenticate=challenge, Content_Length=0)

    return guarded
