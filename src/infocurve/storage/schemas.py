"""The columns of every table that the workflow writes. docs/schemas.md says what each means."""

import pyarrow as pa

KEYS = [("experiment", pa.string()), ("noise", pa.float64()), ("run", pa.int32()), ("step", pa.int64())]

NOISE_KIND = ("noise_kind", pa.string())  # last in its tables, so that no column has moved

SHARD = pa.schema([("x", pa.uint32()), ("y_clean", pa.float32()), ("y", pa.float32())])

PREDICTIONS = pa.schema(
    [*KEYS, ("y_true", pa.int32()), ("y_pred", pa.int32()), ("y_clean", pa.int32()), NOISE_KIND]
)

CLASSIFIER_LOSSES = pa.schema(
    [
        *KEYS,
        ("train_loss", pa.float64()),
        ("train_error", pa.float64()),
        ("validation_error", pa.float64()),
        NOISE_KIND,
    ]
)

# The cells whose count is above zero.
TRANSITIONS = pa.schema(
    [
        *KEYS[:3],
        ("part", pa.string()),
        *((name, pa.int32()) for name in ("y_clean", "y_true", "count", "memorised")),
        NOISE_KIND,
    ]
)

SCORES = pa.schema(
    [
        *KEYS,
        *((name, pa.int32()) for name in ("id", "y_true", "y_pred", "rival1", "rival2", "rival3")),
        *((f"{name}_log_p", pa.float32()) for name in ("label", "rival1", "rival2", "rival3")),
        NOISE_KIND,
    ]
)

CHANGES = pa.schema([*KEYS, ("changed", pa.int64()), NOISE_KIND])

AUDITS = pa.schema(
    [
        *KEYS[:3],
        *(
            (name, pa.float64())
            for name in ("rate", "rate_low", "rate_high", "true_rate", "average_precision")
        ),
        *((name, pa.int64()) for name in ("stop_step", "wave_step")),
        ("stop_cost", pa.float64()),
        ("warnings", pa.string()),
        NOISE_KIND,
    ]
)

STUDENT_LOSSES = pa.schema(
    [
        *KEYS,
        ("train_mse", pa.float64()),
        ("teacher_mse", pa.float64()),
        ("validation_mse", pa.float64()),
        ("switched", pa.bool_()),
    ]
)


def _numbers(*names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, pa.float64()) for name in names]


# Aggregation adds the flags `converged` and `collapsed`.
TRAJECTORY = pa.schema(
    [
        *KEYS,
        *_numbers("h_pred", "h_pred_given_label", "h_label_given_pred", "mutual_information"),
        *_numbers("error", "fano_gap"),
        *_numbers("h_pred_given_clean", "h_clean_given_pred", "error_clean", "fano_gap_clean"),
        *_numbers("noise_rate", "train_loss", "train_error", "validation_error"),
        NOISE_KIND,
    ]
)

# The cells in which either count is above zero.
CONFUSIONS = pa.schema(
    [*KEYS, *((name, pa.int32()) for name in ("label", "y_pred", "count", "count_clean")), NOISE_KIND]
)

STEPS = pa.schema(
    [
        *KEYS,
        ("test_method", pa.string()),
        *_numbers("train_mse", "teacher_mse", "validation_mse", "test_mse", "test_mse_clean"),
        *_numbers("constant_mse", "constant_mse_clean", "train_mse_clean", "ridge_mse_clean"),
    ]
)

# Any regression logs its test errors as it trains.
REGRESSION_LOSSES = STEPS.append(pa.field("switched", pa.bool_()))

MEASUREMENTS = pa.schema([*KEYS, ("name", pa.string()), ("value", pa.float64()), NOISE_KIND])

# The Hessian's entropy under other values of δ than the config's.
OTHER_DELTAS = {"hessian_entropy_milli": 1e-3, "hessian_entropy_deci": 0.1}

ENTROPIES = pa.schema(
    [
        *KEYS,
        ("above_threshold", pa.int32()),
        *_numbers("submanifold_entropy", "submanifold_volume", "model_entropy", "hessian_entropy"),
        *_numbers("sharp_entropy", *OTHER_DELTAS, "shift_curvature", "shift_share", "centred_volume"),
    ]
)

RUNS = pa.schema(
    [
        *KEYS[:3],
        ("test_method", pa.string()),
        *((name, pa.int64()) for name in ("crossing_step", "test_min_step", "switch_step", "last_step")),
        ("censored", pa.bool_()),
        ("excess_error", pa.float64()),
        ("diverged", pa.bool_()),
    ]
)


EIGENVALUES = pa.schema(
    [
        *KEYS,
        ("rank", pa.int32()),  # 1 is the largest
        ("value", pa.float64()),
        ("residual", pa.float64()),
        ("submanifold_entropy", pa.float64()),  # the step's, repeated on each of its rows
    ]
)

_CENTRED = ("value_centred", pa.float64())
STUDENT_EIGENVALUES = pa.schema([*EIGENVALUES, _CENTRED])
CLASSIFIER_EIGENVALUES = pa.schema([*EIGENVALUES, NOISE_KIND])
# A student's kind of noise is null, and so is a classifier's centred value.
WORKFLOW_EIGENVALUES = pa.schema([*CLASSIFIER_EIGENVALUES, _CENTRED])
