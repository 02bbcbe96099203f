"""What many streams, and many requests, add to the server's memory."""

from concurrent.futures import ThreadPoolExecutor

from evaluation.speed.load import PICTURES, fitting_jpegs
from evaluation.speed.servers import our_server
from evaluation.speed.subject import MB, Subject

CAMERAS = 16


def of_streams(subject: Subject, streams: int) -> dict[str, float]:
    """Each is guarded, adapted, and holds as many frames as it can: one short of `min_batch`."""
    stats = {}
    with our_server(subject) as server:
        frames = fitting_jpegs(server)
        for batch in (frames[:4], frames[4:7]):
            server.http.post("/predict", files=[("files", frame) for frame in batch])
        snapshot, before = server.http.post("/snapshots").json()["id"], server.memory()
        for count in range(1, streams + 1):
            server.http.post(f"/restore?stream=camera-{count}&snapshot={snapshot}")
            if count in (streams // 10, streams):
                held = sum(server.metric("m2a_streams", "verdict").values()) - 1
                stats[f"MB added by {count:,} streams"] = (server.memory() - before) / MB
                stats[f"of those {count:,}, in memory"] = held
    return stats


def over_requests(subject: Subject, requests: int) -> dict[str, float]:
    stats = {}
    with our_server(subject, "--budget", "0.1") as server, ThreadPoolExecutor(CAMERAS) as threads:
        frames = fitting_jpegs(server)

        def send(number: int) -> None:
            frame = frames[number // CAMERAS % PICTURES]
            server.call("POST", "/predict", f"camera-{number % CAMERAS}", content=frame)

        for quarter in range(1, 5):
            list(threads.map(send, range(requests // 4)))
            stats[f"MB after {quarter * (requests // 4):,} requests"] = server.memory() / MB
    return stats
