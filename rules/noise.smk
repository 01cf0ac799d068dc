rule compare_sweep:
    """Set a sweep's members side by side, in one table and one figure."""
    input:
        tables=compared_tables,
    output:
        table=RESULTS / "experiments/{experiment}/comparison.parquet",
        csv=RESULTS / "experiments/{experiment}/comparison.csv",
        tex=RESULTS / "experiments/{experiment}/comparison.tex",
        md=RESULTS / "experiments/{experiment}/comparison.md",
        drawn=RESULTS / "experiments/{experiment}/comparison_figure.parquet",
        png=RESULTS / "experiments/{experiment}/comparison.png",
        pdf=RESULTS / "experiments/{experiment}/comparison.pdf",
    log:
        LOGS / "experiments/{experiment}/comparison.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        spec=spec_of(lambda w: plan.compare_sweep(w.experiment)),
    script:
        "../workflow/scripts/run_job.py"


rule noise_study:
    """Judge four of the first paper's claims under people's labels, and under symmetric noise of their rate."""
    input:
        unpack(noise_study_inputs),
    output:
        claims=RESULTS / "noise_study/claims.parquet",
        drawn=RESULTS / "noise_study/figure.parquet",
        png=RESULTS / "noise_study/figure.png",
        pdf=RESULTS / "noise_study/figure.pdf",
        html=RESULTS / "noise_study/study.html",
    log:
        LOGS / "noise_study.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        spec=spec_of(lambda w: jobs.JudgeNoise(estimator=settings.plane.estimator, templates=templates())),
    script:
        "../workflow/scripts/run_job.py"
