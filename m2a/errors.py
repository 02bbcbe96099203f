"""Everything that m2a raises on purpose. Each message says what to do."""


class M2AError(Exception):
    """The root of the tree."""


class SettingsError(M2AError, ValueError):
    """A setting is unknown or out of bounds."""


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
