"""Everything that m2a raises on purpose. Each message says what to do."""


class M2AError(Exception):
    """The root of the tree."""


class SettingsError(M2AError, ValueError):
    """A setting is unknown or out of bounds."""


class UncalibratedError(SettingsError):
    """A method needs something of the model's clean frames that hasn't been recorded."""


class ArgumentError(M2AError, TypeError, ValueError):
    """A function was given something that it can't use."""


class FileError(M2AError, OSError):
    """A file can't be read or written. `file_error` makes one."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or its folder doesn't exist."""


class ForbiddenFileError(FileError, PermissionError):
    """A file may not be read or written."""


class FileIsAFolderError(FileError, IsADirectoryError):
    """A folder is where a file should be."""


class FolderIsAFileError(FileError, NotADirectoryError):
    """A file is where a folder should be."""


class ModelError(M2AError):
    """A model can't be found, read or adapted."""


class DataError(M2AError):
    """Labelled data isn't laid out as expected."""


class ImageError(M2AError):
    """A file isn't a whole image in a supported format."""


class ImageTooLargeError(ImageError):
    """An image has more pixels than allowed."""


class SnapshotError(M2AError):
    """A file isn't a usable snapshot."""


class WrongModelError(SnapshotError):
    """A snapshot was made with other weights than this model's."""


class NewerSnapshotError(SnapshotError):
    """A snapshot is in a later format than this release knows."""


class ServerError(M2AError):
    """A server can't be reached, or refuses a request."""


class UnavailableError(ServerError):
    """The server is away, loading or full. The same request may do later."""

    def __init__(self, reason: str, retry_seconds: float = 1.0) -> None:
        super().__init__(reason)
        self.retry_seconds = retry_seconds


def file_error(cause: OSError, action: str, path: object) -> FileError:
    """Our error, which is still caught by whatever would have caught the system's."""
    kinds = (kind for kind in FileError.__subclasses__() if issubclass(kind, type(cause)))
    kind = FileError if type(cause) is OSError else next(kinds, FileError)
    return kind(cause.errno, f"can't {action}: {cause.strerror}", str(path))
