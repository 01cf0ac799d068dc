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
