"""Every config key, with its type, range and default. Unknown keys are refused."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    DirectoryPath,
    Discriminator,
    Field,
    FilePath,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

SCALES = ("test", "quick", "laptop", "paper")
MAX_RUNS = 100_000

_EXPONENT = re.compile(r"[+-]?\d+(\.\d*)?[eE][+-]?\d+")
_HOME = BeforeValidator(lambda path: Path(path).expanduser() if str(path).startswith("~/") else path)

Folder = Annotated[DirectoryPath, _HOME]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]*$", max_length=100)]
Share = Annotated[float, Field(ge=0, lt=1)]
HeldOut = Annotated[float, Field(gt=0, lt=1)]
Activation = Literal["tanh", "sigmoid", "relu"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        coerce_numbers_to_str=True,
    )


class Spirals(Section):
    kind: Literal["spirals"]
    classes: Annotated[int, Field(ge=2, le=1_000)] = 3
    train: Annotated[int, Field(gt=0, le=10**8)] = 50_000
    test: Annotated[int, Field(gt=0, le=10**7)] = 2_000


class Subset(Section):
    train: PositiveInt | None = None
    test: PositiveInt | None = None


class Published(Subset):
    kind: Literal["mnist", "cifar10", "cifar100"]
    channels: Annotated[int, Field(ge=1, le=3)] | None = None


class Digits(Subset):
    kind: Literal["digits"]
    channels: Annotated[int, Field(ge=1, le=3)] | None = None


class Stamped(Section):
    kind: Literal["stamped"]
    classes: Literal[10, 100] = 10
    size: Annotated[int, Field(ge=8, le=64)] = 32
    train: Annotated[int, Field(gt=0, le=100_000)] = 4_000
    test: Annotated[int, Field(gt=0, le=100_000)] = 1_000


class Images(Subset):
    kind: Literal["images"]
    path: Folder
    size: Annotated[int, Field(gt=0, le=1024)] = 32
    channels: Annotated[int, Field(ge=1, le=3)] | None = None
    test_share: HeldOut = 0.2


class Table(Section):
    kind: Literal["table"]
    path: Annotated[FilePath, _HOME]
    label: str
    drop: list[str] = []
    categorical: list[str] = []
    missing: Literal["refuse", "median"] = "refuse"
    test_share: HeldOut = 0.2


class Mlp(Section):
    kind: Literal["mlp"]
    hidden: list[PositiveInt] = [64]
    activation: Activation = "relu"
    init: Literal["pytorch", "glorot"] = "pytorch"


class LeNet(Section):
    kind: Literal["lenet5"]
    activation: Activation = "relu"


class DenseNet(Section):
    kind: Literal["densenet"]
    depth: Annotated[int, Field(ge=7)] = 40
    growth: PositiveInt = 12
    bottleneck: bool = False

    @model_validator(mode="after")
    def _three_equal_blocks(self) -> Self:
        period = 6 if self.bottleneck else 3
        if (self.depth - 4) % period:
            raise ValueError(f"depth must be 4 more than a multiple of {period}, such as {4 + 6 * period}")
        return self


class Factory(Section):
    kind: Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")]
    args: dict[str, JsonValue] = {}

    @field_validator("args")
    @classmethod
    def _exponents_are_numbers(cls, args: dict[str, Any]) -> dict[str, Any]:
        """YAML reads 1e-3 as text."""
        return {
            key: float(value) if _EXPONENT.fullmatch(str(value)) else value for key, value in args.items()
        }


def _model_kind(model: Any) -> str | None:
    kind = model.get("kind") if isinstance(model, dict) else getattr(model, "kind", None)
    return "module:factory" if ":" in str(kind) else str(kind)


Model = Annotated[
    Annotated[Mlp, Tag("mlp")]
    | Annotated[LeNet, Tag("lenet5")]
    | Annotated[DenseNet, Tag("densenet")]
    | Annotated[Factory, Tag("module:factory")],
    Discriminator(_model_kind),
]


class Training(Section):
    optimizer: Literal["adam", "sgd"] = "adam"
    batch_size: PositiveInt = 128
    epochs: PositiveInt = 10
    rate: PositiveFloat = 0.001
    min_rate: PositiveFloat | None = None
    decay: Annotated[float, Field(gt=0, le=1)] = 0.6
    momentum: Share = 0
    weight_decay: NonNegativeFloat = 0
    l1: NonNegativeFloat = 0
    validation: Share = 0
    log_ratio: Annotated[float, Field(gt=1)] = 1.2
    loss_examples: PositiveInt | None = 2_000


class Curvature(Section):
    k: Annotated[int, Field(gt=0, le=200)] = 5
    steps: PositiveInt = 10
    matrix: Literal["hessian", "fisher"] = "hessian"
    threshold: PositiveFloat = 1


class ClassifierCurvature(Curvature):
    examples: PositiveInt | None = 1_000


class StudentCurvature(Curvature):
    order: Literal["largest", "magnitude"] = "largest"
    scale: Literal["mse", "log_likelihood"] = "mse"
    delta: PositiveFloat = 1e-6


class Experiment(Section):
    target: Literal["all_figures", "report"] | None = None
    runs: Annotated[int, Field(gt=0, le=MAX_RUNS)] = 1


class Classification(Experiment):
    data: Annotated[Spirals | Published | Digits | Stamped | Images | Table, Field(discriminator="kind")]
    model: Model
    training: Training = Training()
    noise: Annotated[list[Share], Field(min_length=1)] = [0]
    converged_below: Annotated[float, Field(ge=0, le=1)] | None = None
    curvature: ClassifierCurvature | None = None

    @field_validator("noise", mode="before")
    @classmethod
    def _one_level_is_a_list(cls, noise: Any) -> Any:
        return noise if isinstance(noise, list) else [noise]

    @model_validator(mode="after")
    def _convolutions_need_images(self) -> Self:
        if isinstance(self.model, LeNet | DenseNet) and isinstance(self.data, Spirals | Table):
            raise ValueError(f"model {self.model.kind} needs images, which data {self.data.kind} isn't")
        return self

    @field_validator("noise")
    @classmethod
    def _each_level_once(cls, noise: list[float]) -> list[float]:
        return sorted(set(noise))


class Teacher(Section):
    kind: Literal["teacher"]
    bits: Annotated[int, Field(ge=8, le=25)] = 25
    hidden: PositiveInt = 5
    weight_spread: PositiveFloat = 0.8
    noise: tuple[NonNegativeFloat, NonNegativeFloat] = (0.2, 0.4)
    spread_is: Literal["variance", "deviation"] = "variance"
    train: Annotated[int, Field(ge=2, le=5_000)] = 50

    @field_validator("noise", mode="before")
    @classmethod
    def _one_level_is_a_range(cls, noise: Any) -> Any:
        return noise if isinstance(noise, list | tuple) else (noise, noise)

    @model_validator(mode="after")
    def _rows_are_left_to_test_on(self) -> Self:
        if self.train >= 2**self.bits:
            raise ValueError(f"train must be below 2^bits = {2**self.bits}")
        return self


class Student(Section):
    hidden: Annotated[list[PositiveInt], Field(min_length=1)] = [20, 12, 7]
    sigmoid_layers: PositiveInt = 2
    init: Literal["uniform", "pytorch", "glorot"] = "uniform"
    init_bound: PositiveFloat = 0.8

    @model_validator(mode="after")
    def _output_is_linear(self) -> Self:
        if self.sigmoid_layers > len(self.hidden):
            raise ValueError(
                f"sigmoid_layers must be at most {len(self.hidden)}, the number of hidden layers"
            )
        return self


class Switch(Section):
    below: PositiveFloat = 0.4
    after: NonNegativeInt = 200
    to: Literal["noisy", "clean"] = "noisy"


class StudentTraining(Section):
    rate: PositiveFloat = 0.02
    steps: PositiveInt = 1_500
    snapshot_every: PositiveInt = 25
    validation: Share = 0
    switch: Switch | None = None


class TeacherStudent(Experiment):
    data: Teacher
    model: Student = Student()
    training: StudentTraining = StudentTraining()
    curvature: StudentCurvature | None = None

    @model_validator(mode="after")
    def _likelihood_needs_noise(self) -> Self:
        if self.curvature and self.curvature.scale == "log_likelihood" and not min(self.data.noise):
            raise ValueError("curvature.scale: log_likelihood needs data.noise above 0")
        return self


class Plane(Section):
    estimator: Literal["plugin", "miller_madow", "grassberger"]
    alpha: HeldOut


class Shards(Section):
    experiment: Name
    runs: NonNegativeInt
    steps: PositiveInt | None
    keep: bool


class Settings(Section):
    """The top level. Experiments are checked one by one, once their templates are filled in."""

    scale: Literal["test", "quick", "laptop", "paper"]
    select: list[str]
    results_dir: Annotated[str, Field(min_length=1, pattern=r"^[^{}]*$")]
    data_dir: Folder | None
    device: Literal["auto", "cpu", "cuda"]
    seeds_per_job: PositiveInt
    checkpoint_seconds: PositiveInt
    plane: Plane
    shards: Shards
    templates: dict[Name, dict[str, Any]]
    experiments: dict[Name, dict[str, Any]]

    @field_validator("select", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, select: Any) -> Any:
        return select.split(",") if isinstance(select, str) else select
