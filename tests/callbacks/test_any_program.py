"""With the callback a program ends on the same weights, and the log holds what the trainer saw."""

import warnings

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.callbacks import programs
from tests.callbacks.programs import LABELS, LAYOUTS, ROWS, SAMPLERS, VALIDATION_SAMPLERS, Y

pytestmark = pytest.mark.filterwarnings("ignore")

OPTIONS = st.sampled_from(
    [
        {"audit": True},
        {"audit": True, "every": 3},
        {"audit": True, "curvature": {"k": 1, "examples": 16, "tolerance": 0.1, "check": False}},
    ]
)


def one_of(*choices):
    return st.sampled_from(choices)


def assert_only_watches(train, folder, options, program, drawable):
    with warnings.catch_warnings(record=True, action="always") as said:
        alone, watched = train(folder, None, **program), train(folder, options, **program)
    assert not [each.message for each in said if "stopped measuring" in str(each.message)]
    torch.testing.assert_close(watched.weights, alone.weights, rtol=0, atol=0)

    errors = programs.logged_errors(folder)
    assert alone.errors and {step: errors[step] for step in alone.errors} == pytest.approx(alone.errors)

    unlabelled = set(range(0, ROWS, 7)) if program.get("labels") == "some missing" else set()
    audited = watched.callback.audit.suspects.sort_values("id")
    assert alone.trained - unlabelled <= set(audited.id) <= set(drawable) - unlabelled
    assert audited.label.tolist() == Y[audited.id.tolist()].tolist()


@settings(max_examples=25)
@given(
    OPTIONS,
    st.fixed_dictionaries(
        {
            "sampler": one_of(*SAMPLERS),
            "validation": one_of(*VALIDATION_SAMPLERS),
            "layout": one_of(*LAYOUTS),
            "labels": one_of(*LABELS),
            "averaging": one_of(None, "Lightning's", "in hooks", "in the step"),
            "has_forward": st.booleans(),
            "accumulate_grad_batches": one_of(1, 2),
            "val_check_interval": one_of(1.0, 2),
            "num_sanity_val_steps": one_of(0, 2),
            "precision": one_of("32-true", "64-true", "bf16-mixed"),
        }
    ),
)
@example({"audit": True}, {"sampler": "weighted", "layout": "the clean label first", "averaging": "in hooks"})
@example({"audit": True}, {"sampler": "uneven", "layout": "other names", "averaging": "in the step"})
def test_any_lightning_program(tmp_path_factory, options, program):
    pytest.importorskip("lightning")
    drawable = SAMPLERS[program["sampler"]][1]
    assert_only_watches(programs.lightning, tmp_path_factory.mktemp("log"), options, program, drawable)


@settings(max_examples=20)
@given(
    OPTIONS,
    st.fixed_dictionaries(
        {
            "sampler": one_of(None, *SAMPLERS),
            "layout": one_of("labels", "topic", "tuple", "extra column", "own loss"),
            "labels": one_of(*LABELS),
            "averaging": st.booleans(),
            "gradient_accumulation_steps": one_of(1, 2),
            "dataloader_drop_last": st.booleans(),
            "eval_strategy": one_of("epoch", "steps"),
            "eval_steps": st.just(2),
            "eval_on_start": st.booleans(),
        }
    ),
)
@example({"audit": True}, {"sampler": "a fold", "layout": "own loss", "averaging": True})
def test_any_hugging_face_program(tmp_path_factory, options, program):
    pytest.importorskip("transformers")
    drawable = SAMPLERS[program["sampler"] or "shuffled"][1]
    assert_only_watches(programs.huggingface, tmp_path_factory.mktemp("log"), options, program, drawable)
