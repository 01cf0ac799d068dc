"""The kinds of `training.loss`: each is the mean, over a batch, of a function of logits and labels."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field

from infocurve.section import Section

if TYPE_CHECKING:
    from torch import Tensor


class CrossEntropy(Section):
    """−ln p_y."""

    kind: Literal["cross_entropy"] = "cross_entropy"

    def __call__(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, labels)


Loss = Annotated[
    CrossEntropy,
    Field(discriminator="kind"),
    BeforeValidator(lambda loss: {"kind": loss} if isinstance(loss, str) else loss),
]
