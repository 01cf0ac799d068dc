"""The claims, in the order of the report. Each is defined beside its check."""

from infocurve.studies.curvature import crossing, entropy, injection
from infocurve.studies.plane import bounds, fitting, noise, path, shape, tables

CLAIMS = (
    shape.entropy_rises,
    shape.conditional_entropy_peaks,
    path.follows_shortest_path,
    path.chain_describes_runs,
    noise.peak_moves_right,
    noise.ends_on_bound,
    shape.clean_error_never_rises,
    fitting.underfitting_leaves_bound,
    fitting.overfitting_stays_on_bound,
    shape.shape_is_universal,
    tables.accuracy_matches,
    bounds.no_point_breaks_a_bound,
    crossing.crossing_is_at_minimum,
    injection.first_eigenvalue_ignores_noise,
    injection.lower_eigenvalues_drop,
    entropy.submanifold_peaks_at_crossing,
    entropy.widest_point_overfits,
    entropy.likelihood_rises_with_entropy,
)
