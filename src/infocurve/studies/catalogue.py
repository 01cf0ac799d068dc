"""The claims: what each says, the check that tests it, and the experiments that it is tested on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from infocurve.studies.curvature import crossing, entropy, injection
from infocurve.studies.plane import accuracy, bounds, fitting, noise, path, shape
from infocurve.studies.results import Results
from infocurve.studies.verdicts import Finding


@dataclass(frozen=True)
class Claim:
    name: str
    statement: str
    holds_when: str
    figure: str
    check: Callable[[Results, str], Iterator[Finding]]
    families: tuple[str, ...]  # the config's entries that decide the verdict; for P12, a whole study
    variants: Mapping[str, str] = field(default_factory=dict)  # other entries, each with what it changes
    tallied: bool = True


SPIRALS = ("spirals_tanh",)
TABLE_1 = (*SPIRALS, "spirals_sigmoid", "spirals_relu", "mnist_tanh", "mnist_sigmoid", "mnist_relu")
LENET = {"mnist_relu": "LeNet-5"}
DENSENETS = {"cifar10_densenet": "DenseNet", "cifar100_densenet": "DenseNet-BC"}
PLAIN_SGD = {"spirals_sgd": "plain SGD", "mnist_sgd": "LeNet-5, plain SGD"}
CLASSIFIER_VARIANTS = LENET | {"spirals_glorot": "Glorot init", "spirals_slow": "a lower rate"} | PLAIN_SGD
TABLE_1_VARIANTS = {
    f"spirals_{activation}_{suffix}": change
    for activation in ("sigmoid", "relu")
    for suffix, change in {"glorot": "Glorot init", "steady": "a constant rate of 0.01"}.items()
}
DEVIATION = "spreads as standard deviations"
STUDENT_VARIANTS = {
    "teacher_deviation": DEVIATION,
    "teacher_init": "PyTorch's init",
    "teacher_rate": "another rate",
}
LIKELIHOOD = {"teacher_likelihood": "the log-likelihood's scale"}
INJECTION_VARIANTS = {
    "injection_fisher": "the Fisher matrix",
    "injection_magnitude": "λ ordered by magnitude",
    "injection_sum": "0.4 as a sum of squares",
    "injection_deviation": DEVIATION,
}

CLAIMS = (
    Claim(
        "P1",
        "H(ŷ) rises to ln K",
        "at every p, the mean curve ends within 0.05 ln K of ln K, and never falls by more than that",
        "plane_fig3",
        shape.entropy_rises,
        SPIRALS,
        CLASSIFIER_VARIANTS,
    ),
    Claim(
        "P2",
        "H(ŷ|y) rises, then falls",
        "at every p, the mean curve's peak stands above both ends by half of what the α-chain's does",
        "plane_fig3",
        shape.conditional_entropy_peaks,
        SPIRALS,
        CLASSIFIER_VARIANTS,
    ),
    Claim(
        "P3",
        "SGD follows the shortest path",
        "at every p, each run and the mean table stay within 0.1 of the segment, in total variation",
        "plane_fig3",
        path.follows_shortest_path,
        SPIRALS,
        CLASSIFIER_VARIANTS,
    ),
    Claim(
        "P4",
        "The α-chain describes the run",
        "at every p, the mean curve is nearer the chain's than a straight line between its ends is",
        "plane_fig3",
        path.chain_describes_runs,
        SPIRALS,
        CLASSIFIER_VARIANTS,
    ),
    Claim(
        "P5",
        "The peak moves right as p grows",
        "H(ŷ) at the peak has a positive slope on p, over the levels at which there is a peak",
        "plane_fig3",
        noise.peak_moves_right,
        SPIRALS,
        CLASSIFIER_VARIANTS,
    ),
    Claim(
        "P6",
        "Good runs end on Fano's bound, at ε = p",
        "at every p, the final gap is within 0.05 nats of its sampling floor, and ε within 0.03 of p",
        "plane_fig4",
        noise.ends_on_bound,
        SPIRALS,
        CLASSIFIER_VARIANTS,
    ),
    Claim(
        "P7",
        "The clean error ε̃ never rises",
        "at every p, the mean curve never rises by 0.01",
        "plane_fig4",
        shape.clean_error_never_rises,
        SPIRALS,
        CLASSIFIER_VARIANTS,
    ),
    Claim(
        "P8",
        "Underfitting leaves the bound",
        "the final gap grows with the ℓ1 penalty λ, among the runs that have not collapsed to one class",
        "plane_fig5",
        fitting.underfitting_leaves_bound,
        ("spirals_l1",),
        {"spirals_l1_noisy": "noisy labels"},
    ),
    Claim(
        "P9",
        "Overfitting stays on the bound",
        "at one p and error, overfit runs have a smaller gap than underfit ones, against clean labels too",
        "plane_fig5",
        fitting.overfitting_stays_on_bound,
        ("spirals_wide_400",),
        {"spirals_wide_200": "200 points", "spirals_wide_1000": "1,000 points"},
    ),
    Claim(
        "P10",
        "The shape holds for every activation and architecture",
        "P1 and P2 hold without noise, on each of Table 1's six networks",
        "plane_fig7",
        shape.shape_is_universal,
        TABLE_1,
        PLAIN_SGD | DENSENETS,
    ),
    Claim(
        "P11",
        "The networks reach Table 1's accuracies",
        "each of the six is at most 1 point below the paper's",
        "plane_fig7",
        accuracy.accuracy_matches,
        TABLE_1,
        DENSENETS | TABLE_1_VARIANTS,
    ),
    Claim(
        "P12",
        "Thm. 3, Thm. 4, Cor. 3 and Props. 6 and 7 hold",
        "no logged point breaks them beyond sampling noise. This checks our code, and is outside the tally",
        "plane_fig6",
        bounds.no_point_breaks_a_bound,
        ("plane",),
        tallied=False,
    ),
    Claim(
        "C1",
        "The likelihoods cross at the test minimum",
        "stopping at the crossing costs less clean test error than stopping at the best fixed step",
        "curvature_fig1",
        crossing.crossing_is_at_minimum,
        ("teacher_many",),
        {"teacher_student": "Figure 1's runs"} | STUDENT_VARIANTS,
    ),
    Claim(
        "C2",
        "Noise leaves λ₁ alone",
        "λ₁ is within 5% of the clean continuation's at the switch, and 50 and 200 steps later",
        "curvature_fig2",
        injection.first_eigenvalue_ignores_noise,
        ("injection_baseline",),
        INJECTION_VARIANTS,
    ),
    Claim(
        "C3",
        "Noise makes the lower λ drop",
        "at the switch, λ₂…λ₅ are on average below the clean continuation's",
        "curvature_fig2",
        injection.lower_eigenvalues_drop,
        ("injection_baseline",),
        INJECTION_VARIANTS,
    ),
    Claim(
        "C4",
        "Sub-manifold entropy peaks at the crossing",
        "the crossing falls in the band around the maximum more often than any other step does",
        "curvature_fig3",
        entropy.submanifold_peaks_at_crossing,
        (entropy.BASELINE,),
        STUDENT_VARIANTS | LIKELIHOOD | {"teacher_fisher": "the Fisher matrix"},
    ),
    Claim(
        "C5",
        "The widest point overfits, only under noise",
        "model entropy mostly peaks after the test minimum, at a larger excess error than without noise",
        "curvature_fig3",
        entropy.widest_point_overfits,
        (entropy.BASELINE,),
        STUDENT_VARIANTS | LIKELIHOOD,
    ),
    Claim(
        "C6",
        "Likelihood and model entropy rise together",
        "their rank correlation within a run is positive",
        "curvature_fig3",
        entropy.likelihood_rises_with_entropy,
        (entropy.BASELINE,),
        STUDENT_VARIANTS | LIKELIHOOD,
    ),
)
