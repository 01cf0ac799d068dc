"""A user's path, in the one spelling that every library reads alike."""

import os
from pathlib import Path


def local(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path, with the home folder in place of a leading `~`.

    Given anything else, Arrow expands `~` where pathlib does not, and takes `run-12:30/log` for a URI.
    """
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (pathlib's raises on `~draft.csv`)
