"""Saving the frames that lines refer to."""

import errno
import shutil
from datetime import datetime
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile

from PIL import Image

from m2a.errors import file_error
from m2a.files import make_private_folder, write_whole
from service.feed.notices import Troubles

# Frames never take the last of a disk, which the lines and the server's state may share.
SPARE_BYTES = 256 << 20
SPARE_SHARE = 0.05


def prepare_folder(root: Path) -> None:
    try:
        make_private_folder(root)
        TemporaryFile(dir=root).close()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a full disk stops no events
            raise file_error(error, "save frames", root) from None


class FrameFolder:
    def __init__(self, root: Path, stream: str) -> None:
        self._folder, self._troubles = root.absolute() / stream, Troubles(stream)

    def save(self, image: bytes, moment: datetime, event_id: str) -> str | None:
        """The path of a whole file, or None if there can't be one."""
        name = f"{moment:%H%M%S.%f}-{event_id}{_suffix(image)}"
        path = self._folder / f"{moment:%Y-%m-%d}" / name
        try:
            _write(path, image)
        except OSError as error:
            self._troubles.note(
                f"can't save frames in {self._folder}: {error.strerror}; going on without them"
            )
            return None
        self._troubles.end("frames are saved again")
        return str(path)


def _write(path: Path, content: bytes) -> None:
    make_private_folder(path.parent)
    disk = shutil.disk_usage(path.parent)
    # Some network shares report a size of 0.
    if disk.total and disk.free - len(content) < min(SPARE_BYTES, SPARE_SHARE * disk.total):
        raise OSError(errno.ENOSPC, "the disk is nearly full")
    write_whole(path, content, 0o600)


def _suffix(image: bytes) -> str:
    try:
        kind = Image.open(BytesIO(image)).format
    except (OSError, ValueError, Image.DecompressionBombError):
        return ""
    return ".jpg" if kind in ("JPEG", "MPO") else f".{kind}".lower()
