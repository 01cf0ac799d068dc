"""Which of a log's columns plays which role."""

import re
from collections.abc import Mapping, Sequence

from infocurve.errors import InputError

# Each role's meaning, and the flag that names another column for it.
ROLES = {
    "y_true": ("the labels", "--true-column"),
    "y_pred": ("the predictions", "--pred-column"),
    "y_clean": ("the clean labels", "--clean-column"),
    "step": ("the step", "--step-column"),
    "run": ("the run", "--run-column"),
    "split": ("the split", "--split-column"),
}
REQUIRED = ("y_true", "y_pred")


def column_name(written: object) -> str:
    """The form in which column names are compared. NumPy writes "# " before a header.

    >>> column_name(" Y True "), column_name("# step")
    ('y_true', 'step')
    """
    return re.sub(r"[\s-]+", "_", str(written).strip().removeprefix("# ")).casefold()


class Columns:
    """Finds the roles in one log, given the names that the user chose for some of them."""

    def __init__(self, log: str, chosen: Mapping[str, str]) -> None:
        if unknown := set(chosen) - set(ROLES):
            raise InputError(f"{min(unknown)!r} is not a column's role. The roles are {', '.join(ROLES)}.")
        self.log = log
        self.chosen = {role: column_name(name) for role, name in chosen.items()}
        self.required = [self.chosen.get(role, role) for role in REQUIRED]
        self.unused: list[str] = []

    def find(self, written: Sequence[str], stand_ins: Sequence[str] = ()) -> dict[str, str]:
        """The name under which each role is written. Any of `stand_ins` may hold the predictions."""
        names = [column_name(name) for name in written]
        usual = {role: [role] for role in ROLES} | {
            "step": ["step", "epoch"],
            "y_pred": ["y_pred", *stand_ins],
        }
        if {"experiment", "noise"} <= set(names):
            usual |= {"experiment": ["experiment"], "noise": ["noise"]}
        free = set(names) - set(self.chosen.values())
        found = {}
        for role, defaults in usual.items():
            name = self.chosen.get(role) or next((name for name in defaults if name in free), None)
            if name and names.count(name) > 1:
                raise InputError(f"{self.log} has more than one column named {name!r}. Rename one of them.")
            if name in names:
                found[role] = written[names.index(name)]
            elif name or role in REQUIRED:
                raise InputError(self._missing(role, names))
        self.unused = [name for name in written if name not in found.values()]
        return found

    def _missing(self, role: str, names: list[str]) -> str:
        meaning, flag = ROLES[role]
        listed = ", ".join(name[:30] for name in names[:12]) + (", …" if len(names) > 12 else "")
        return (
            f"{self.log} has no column {self.chosen.get(role, role)} for {meaning} (found: {listed}). "
            f"Name it with {flag}, or in Python with columns={{{role!r}: …}}."
        )
