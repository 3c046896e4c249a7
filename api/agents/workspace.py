"""Which folder a client's session belongs to."""

import os


def repository(folder: str = ".") -> str | None:
    """The root of the git work tree that holds `folder`. Git is not run: a repository's config can run commands."""
    folder = os.path.realpath(folder)
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def workspace(folder: str = ".") -> str:
    return repository(folder) or os.path.realpath(folder)
