def judged_tables(name):
    """Return the aggregated tables of one experiment or sweep."""
    members, folder = plan.members(f"experiments/{name}/"), RESULTS / "experiments" / name
    tables = ["experiments"]
    if any(member in plan.classifiers for member in members):
        tables += ["plane/trajectories", "plane/confusions", "plane/transitions"]
    if any(member not in plan.classifiers for member in members):
        tables += ["curvature/steps", "curvature/runs", "curvature/eigenvalues", "curvature/entropies"]
    return [folder / f"{table}.parquet" for table in tables]


def judged_figures(name):
    """Return the figures for the page of one experiment or sweep."""
    members = plan.members(f"experiments/{name}/")
    if len(members) > 1:
        return [RESULTS / "experiments" / name / "comparison.png"]
    return [RESULTS / "experiments" / member / "figure.png" for member in members]


rule judge_experiment:
    """Ask the papers' claims of one experiment or sweep, and put the findings into words."""
    input:
        tables=lambda w: judged_tables(w.experiment),
        figures=lambda w: judged_figures(w.experiment),
    output:
        claims=RESULTS / "experiments/{experiment}/claims.parquet",
        html=RESULTS / "experiments/{experiment}/claims.html",
    log:
        LOGS / "experiments/{experiment}/claims.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        spec=spec_of(
            lambda w: jobs.JudgeExperiment(
                name=w.experiment, estimator=settings.plane.estimator, templates=templates()
            )
        ),
    script:
        "../workflow/scripts/run_job.py"
