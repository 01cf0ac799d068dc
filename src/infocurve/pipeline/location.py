"""Where the Snakefile is: inside the package when installed from a wheel, or else at the checkout's top."""

from pathlib import Path


def workflow_folder() -> Path:
    package = Path(__file__).parents[1]
    return package / "_workflow" if (package / "_workflow").is_dir() else package.parents[1]
