"""A validation set taken from the training rows."""

import math

from infocurve.errors import InputError


def fitted_examples(examples: int, validation: float) -> int:
    """The validation rows are the last of the training set; the others are fitted."""
    fitted = examples - math.ceil(round(validation * examples, 6))
    if fitted < 1:
        raise InputError(f"a validation share of {validation} leaves none of {examples} rows to train on.")
    return fitted
