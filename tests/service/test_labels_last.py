"""A label that was acknowledged stays until its user deletes it."""

import json
import random
import resource
import shutil
import signal
import time
import zipfile
from contextlib import ExitStack, contextmanager
from io import BytesIO

import pytest

from tests.service.test_review import kept, label
from tests.support.models import LABELS
from tests.support.processes import Server, eventually
from tests.support.scenes import scenes

SEED = 1


def labels(stream):
    return {frame["id"]: frame["label"] for frame in kept(stream, labelled=True)}


def image(stream, id):
    return stream.call("GET", f"/review/{id}").content


def exported(stream):
    return zipfile.ZipFile(BytesIO(stream.call("GET", "/review/export").content))


def review_bytes(state):
    return sum(path.stat().st_size for path in state.glob("review/*/*"))


@contextmanager
def full_disk(server, room=0):
    """No file can take more bytes than that, and any can be removed."""
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        yield
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


class Operator:
    """Works on one stream through either of two servers, and remembers what they acknowledged."""

    def __init__(self, model, state, seed, servers):
        self.model, self.state, self.servers = model, state, servers
        self.chance, self.sent = random.Random(seed), 0
        self.labels, self.images, self.deleted = {}, {}, set()
        self.pair = [self.start(), self.start()]
        self.stream.ok("PATCH", "/settings", json={"review_frames": 6})

    def start(self):
        room = self.chance.choice([0.03, 0.06, 1])
        flags = ["--review-mb", room, "--save-seconds", 0.3, "--budget", 0, "--review-frames", 6]
        return self.servers.enter_context(Server(self.model, self.state, *flags))

    @property
    def stream(self):
        return self.pair[0].ready().stream("tank")

    def send_frames(self):
        self.sent += 8
        self.stream.predict(scenes(8, self.sent))

    def give_labels(self):
        for frame in (frames := kept(self.stream)) and self.chance.choices(frames, k=2):
            self._put(frame["id"], self.chance.choice(LABELS))

    def undo(self):
        if self.labels:
            self.stream.call("PATCH", "/settings", json={"review_frames": 6})
            self._put(id := self.chance.choice(list(self.labels)), None)
            self.send_frames()
            assert self._put(id, self.chance.choice([*LABELS, None]))

    def label_on_a_full_disk(self):
        with full_disk(self.pair[0].ready()):
            self.give_labels()

    def delete_a_frame(self):
        if self.labels:
            self.stream.ok("DELETE", f"/review/{(id := self.chance.choice(list(self.labels)))}")
            self.deleted.add(id)
            del self.labels[id]

    def change_the_limit(self):
        frames = self.chance.choice([0, 1, 3, 20])
        self.stream.call("PATCH", "/settings", json={"review_frames": frames})

    def reset(self):
        self.stream.call("POST", "/reset")

    def change_servers(self):
        self.pair.reverse()

    def crash(self):
        self.pair[0].stop()
        self.pair = [self.pair[1], self.start()]

    def damage_and_restart(self):
        for server in self.pair:
            server.stop()
        indexes = sorted(self.state.glob("review/tank/index.*"))
        saves = list(self.state.glob("streams/tank/*"))
        for path in self.chance.choice([indexes[-1:], indexes, indexes, saves, indexes + saves]):
            whole = path.read_bytes()
            left = self.chance.choice([b"", whole[:99], whole.replace(b"cod", b"cud"), None])
            path.unlink() if left is None else path.write_bytes(left)
        self.pair = [self.start(), self.start()]

    def check(self):
        assert labels(self.stream) == self.labels
        assert not self.deleted & {frame["id"] for frame in kept(self.stream)}
        if self.labels:
            archive = exported(self.stream)
            assert {self.images[id] for id in self.labels} <= set(
                map(archive.read, archive.filelist)
            )

    def _put(self, id, value):
        self.images.setdefault(id, image(self.stream, id))
        reply = self.stream.call("PUT", f"/review/{id}", json={"label": value})
        if reply.is_success:
            self.labels = {i: v for i, v in (self.labels | {id: value}).items() if v is not None}
        return reply.is_success


def test_no_acknowledged_label_is_lost_whatever_happens(tiny, tmp_path):
    moves = {"send_frames": 16, "give_labels": 16, "undo": 6, "change_the_limit": 6, "reset": 2}
    moves |= {"delete_a_frame": 4, "change_servers": 10, "label_on_a_full_disk": 2}
    moves |= {"crash": 1, "damage_and_restart": 3}
    with ExitStack() as servers:
        operator = Operator(tiny["vit"], tmp_path, SEED, servers)
        order = random.Random(SEED).sample(list(moves), sum(moves.values()), counts=moves.values())
        for move in ["send_frames", "give_labels", *order]:
            print(move)  # for a failure's report
            getattr(operator, move)()
            operator.check()
        assert len(operator.images) > 5


@pytest.fixture(scope="module")
def cramped(tiny, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with Server(tiny["vit"], state, "--review-mb", 0.1, "--save-seconds", 0.1).ready() as server:
        server.state = state
        yield server


@pytest.fixture
def tank(cramped):
    yield cramped.stream("tank", review_frames=100, budget=0)
    for name in cramped.names():
        cramped.stream(name).ok("DELETE", "/streams")


def test_when_labels_fill_the_room_sampling_stops_and_says_so(cramped, tank):
    given = {}
    for start in (0, 64, 128):
        tank.predict(scenes(64, start))
        given |= {f["id"]: label(tank, f, "cod")["label"] for f in kept(tank, labelled=False)}
    assert labels(tank) == given
    review = tank.state()["review"]
    assert (review["sampling"], "--review-mb" in review["sentence"]) == (False, True)
    assert cramped.logged("sampling stopped")[-1]["stream"] == "tank"
    tank.ok("DELETE", "/review")
    tank.predict(scenes(2))
    assert (len(kept(tank)), tank.state()["review"]) == (2, {"sampling": True, "sentence": ""})


def test_all_streams_share_one_limit(cramped, tank):
    tank.predict(scenes(64))
    alone = len(kept(tank))
    others = [cramped.stream(name, review_frames=100, budget=0) for name in ("gate", "pen")]
    eventually(lambda: min(s.predict(scenes(8)) and len(kept(s)) for s in others) >= alone // 4)
    for stream in (tank, *others):
        stream.ok("PATCH", "/settings", json={"seed": 1})  # which saves it
    assert len(kept(tank)) >= alone // 4
    assert review_bytes(cramped.state) <= 0.1 * 2**20


def test_a_full_disk_takes_no_label_and_deleting_frees_it(cramped, tank):
    tank.predict(scenes(6))
    first, second, *_ = kept(tank)
    label(tank, first, "cod")
    with full_disk(cramped):
        refused = tank.call("PUT", f"/review/{second['id']}", json={"label": "cod"})
        assert (refused.status_code, labels(tank)) == (503, {first["id"]: "cod"})
        tank.predict(scenes(1, 6))
        eventually(lambda: "store is full" in tank.state()["review"]["sentence"])
        before = review_bytes(cramped.state)
        tank.ok("DELETE", f"/review/{second['id']}")
        assert review_bytes(cramped.state) < before
        assert tank.call("DELETE", "/review").status_code == 200
        assert (review_bytes(cramped.state), kept(tank)) == (0, [])
    eventually(lambda: tank.state()["review"]["sampling"])


def test_a_frame_that_is_undone_or_on_screen_can_be_labelled_after_newer_ones_come(server):
    stream = server.stream(review_frames=2, budget=0)
    stream.predict(scenes(2))
    undone, shown = kept(stream)
    label(stream, undone, "cod")
    picture = image(stream, shown["id"])
    eventually(
        lambda: stream.predict(scenes(64)) and len(kept(stream)) == 3 and shown not in kept(stream)
    )
    label(stream, undone, None)
    stream.predict(scenes(64))
    for frame in (undone, shown):
        label(stream, frame, "sea bass")
    assert (len(labels(stream)), image(stream, shown["id"])) == (2, picture)


def test_a_label_is_logged_under_its_stream_and_rewrites_no_whole_model(cramped, tank):
    tank.ok("PATCH", "/settings", json={"method": "cotta"})
    tank.predict(scenes(4))
    tank.ok("PATCH", "/settings", json={"seed": 1})
    saves = set(cramped.state.glob("streams/tank/*"))
    for frame in kept(tank):
        assert cramped.http.put(f"/review/{frame['id']}", json={"label": "cod"}).is_success
    time.sleep(0.4)  # for the saving of what has changed
    assert set(cramped.state.glob("streams/tank/*")) == saves
    assert {r["stream"] for r in cramped.logged("request") if r["method"] == "PUT"} == {"tank"}


def test_an_export_leaves_out_no_label_silently_and_is_never_empty(cramped, tank):
    tank.predict(scenes(2))
    for frame in kept(tank):
        label(tank, frame, "cod")
    first, second = cramped.state.glob("review/tank/*.png")
    first.unlink()
    assert "1 of 2" in tank.call("GET", "/review/export").headers.get("X-M2A-Warning", "")
    second.unlink()
    assert (tank.call("GET", "/review/export").status_code, len(labels(tank))) == (404, 2)


@pytest.fixture(scope="module")
def labelled_state(tiny, tmp_path_factory):
    """A stopped server's folder, with its frames and its accuracy."""
    state = tmp_path_factory.mktemp("state")
    with Server(tiny["vit"], state).ready() as server:
        tank = server.stream("tank", review_frames=6, method="source")
        tank.predict(scenes(6))
        for frame in kept(tank)[:4]:
            label(tank, frame, frame["served"])
        found = state, kept(tank), tank.state()["accuracy"]
        server.stop(signal.SIGTERM)
    return found


def copy_stream(source, state, name):
    """Only the names of its files tie a review's labels to its stream."""
    for part in ("streams", "review"):
        shutil.copytree(source / part / "tank", state / part / name)


def test_damage_removes_nothing_and_a_later_format_is_left_alone(tiny, labelled_state, tmp_path):
    source, frames, accuracy = labelled_state
    harms = {
        "cut": ("review/cut/index.*", lambda path: path.write_text(path.read_text()[:50])),
        "gone": ("review/gone/index.*", lambda path: path.unlink()),
        "unsaved": ("*/unsaved/*.0*", lambda path: path.unlink()),
        "emptied": ("*/emptied/*.0*", lambda path: path.write_text("")),
        "later": ("review/later/index.*", lambda path: path.write_text(later)),
        "tank": ("review/tank/*.label.*", lambda path: path.write_text("")),
    }
    later = json.dumps({"format": "m2a-review", "version": 99})
    for name, (pattern, harm) in harms.items():
        copy_stream(source, tmp_path, name)
        for path in list(tmp_path.glob(pattern)):
            harm(path)
    shutil.copytree(source / "review/tank", tmp_path / "review/tank copy")  # no stream's name
    footage, untouched = (set(tmp_path.glob(p)) for p in ("review/*/*.png", "review/later/*"))

    with Server(tiny["vit"], tmp_path, "--save-seconds", 0.1).ready() as server:
        eventually(lambda: set(server.names()) == set(harms), 30)  # without being asked for
        for stream in map(server.stream, sorted(harms.keys() - {"later"})):
            assert [f["label"] for f in kept(stream)] == [f["label"] for f in frames]
            assert stream.state()["accuracy"] == accuracy
            if stream.name != "tank":  # whose index is whole, so that its sample goes on as usual
                stream.predict(scenes(32))
        id = frames[0]["id"].replace("tank", "later")
        assert server.http.put(f"/review/{id}", json={"label": "cod"}).status_code == 503
        server.stream("later").predict(scenes(4))
        assert set(server.names()) == set(harms)
        server.stop(signal.SIGTERM)
    assert footage <= set(tmp_path.glob("review/*/*.png"))
    assert set(tmp_path.glob("review/later/*")) == untouched


@pytest.mark.parametrize("names", [["a", "b", "c", "d"], LABELS[::-1]], ids=["new", "swapped"])
def test_after_a_restart_the_accuracy_is_back_and_labels_follow_renamed_classes(
    tiny, labelled_state, tmp_path, names
):
    source, frames, accuracy = labelled_state
    copy_stream(source, tmp_path, "tank")
    (tmp_path / "names.txt").write_text("\n".join(names))
    with Server(tiny["vit"], tmp_path, "--labels", tmp_path / "names.txt").ready() as server:
        eventually(lambda: server.metric("m2a_status", stream="tank"))
        assert server.metric("m2a_labelled_frames", stream="tank") == 4
        assert server.metric("m2a_accuracy", stream="tank", of="served", bound="estimate") > 0.99

        tank, new = server.stream("tank"), dict(zip(LABELS, names, strict=True))
        assert tank.state()["accuracy"] == accuracy
        # A name that is still a class's is what its user saw in the picture.
        given = [f["label"] for f in frames[:4]]
        assert list(labels(tank).values()) == [n if n in names else new[n] for n in given]
        for frame in frames[3:]:
            label(tank, frame, new[frame["served"]])
        assert [tank.state()["accuracy"][key] for key in ("labelled", "served")] == pytest.approx(
            [6, 1]
        )


def test_the_frame_on_screen_can_be_labelled_after_other_streams_take_its_room(cramped, tank):
    tank.predict(scenes(64))
    tank.ok("PATCH", "/settings", json={"seed": 1})  # which saves it
    index = json.loads(max(cramped.state.glob("review/tank/index.*")).read_text())
    id = max(index["sample"]["frames"], key=lambda f: (f["sample"] == "random", f["key"]))["id"]
    picture = image(tank, id)
    for name in "abcde":
        cramped.stream(name, review_frames=100, budget=0).predict(scenes(4))
    eventually(lambda: id not in {frame["id"] for frame in kept(tank)})
    label(tank, {"id": id}, "cod")
    assert (labels(tank), image(tank, id)) == ({id: "cod"}, picture)


def test_footage_that_an_interrupted_save_left_is_removed(cramped, tank):
    tank.predict(scenes(2))
    label(tank, frame := kept(tank)[0], "cod")
    folder, stem = cramped.state / "review/tank", frame["id"].removeprefix("tank-")
    for left in ("0a.png", "0b.png", "0b.json"):
        shutil.copy(folder / f"{stem}{left[2:]}", folder / left)
    tank.ok("PATCH", "/settings", json={"review_frames": 0})
    assert {path.name.partition(".")[0] for path in folder.iterdir()} == {stem, "index"}


def test_indexes_dont_pile_up_on_a_disk_with_no_room_for_a_frame(cramped, tank):
    def failures():
        return cramped.metric("m2a_store_failures_total")

    with full_disk(cramped, room=4096):
        tank.predict(scenes(1, size=(96, 96)))
        before = failures()
        eventually(lambda: failures() > before + 10)
        assert len(list(cramped.state.glob("review/tank/index.*"))) <= 3
