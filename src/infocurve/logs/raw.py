"""The schemas of what data and training jobs write. Apart from `derived`, whose changes retrain nothing."""

import pyarrow as pa

KEYS = [("experiment", pa.string()), ("noise", pa.float64()), ("run", pa.int32()), ("step", pa.int64())]

SHARD = pa.schema([("x", pa.uint32()), ("y_clean", pa.float32()), ("y", pa.float32())])

PREDICTIONS = pa.schema([*KEYS, ("y_true", pa.int32()), ("y_pred", pa.int32()), ("y_clean", pa.int32())])

CLASSIFIER_LOSSES = pa.schema(
    [*KEYS, ("train_loss", pa.float64()), ("train_error", pa.float64()), ("validation_error", pa.float64())]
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
