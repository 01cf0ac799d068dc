"""The last release as a peer. Its files come from git's history when a benchmark runs."""

import io
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

ROOT, COMMIT = Path(__file__).parents[1], "5a24f0a"
_PACKAGES = "infocurve", "benchmarks"


class Release:
    def __init__(self, folder: Path) -> None:
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        self.folder, self._modules = folder, dict[str, ModuleType]()

    @contextmanager
    def imported(self) -> Iterator[None]:
        """Let the packages' names stand for the release's modules, so that both sides share a process."""
        ours, path = _swap(self._modules), sys.path
        sys.path = [str(self.folder / "src"), str(self.folder), *path]
        try:
            yield
        finally:
            self._modules, sys.path = _swap(ours), path
        if not Path(str(self._modules["infocurve"].__file__)).is_relative_to(self.folder):
            raise ImportError("the installed infocurve was imported in place of the release's")


def _swap(modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """Install these modules, and return those that they replace."""
    replaced = {name: sys.modules.pop(name) for name in [*sys.modules] if name.split(".")[0] in _PACKAGES}
    sys.modules.update(modules)
    return replaced
