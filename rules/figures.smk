rule draw_figure:
    """Draw one of the papers' figures, and keep the table behind it."""
    input:
        unpack(figure_inputs),
    output:
        png=RESULTS / "figures/{figure}.png",
        pdf=RESULTS / "figures/{figure}.pdf",
        table=RESULTS / "figures/{figure}.parquet",
    log:
        LOGS / "draw_figure/{figure}.log",
    wildcard_constraints:
        figure="|".join(FIGURES + REPORT_FIGURES),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        order=ordered(lambda w: jobs.DrawFigure(plot=w.figure, **dict(settings.plane))),
    script:
        "../workflow/scripts/run_job.py"


rule draw_experiment:
    """Draw one experiment's own figure, or its eigenvalues."""
    input:
        unpack(own_figure_inputs),
    output:
        png=RESULTS / "experiments/{experiment}/{figure}.png",
        pdf=RESULTS / "experiments/{experiment}/{figure}.pdf",
        table=RESULTS / "experiments/{experiment}/{figure}.parquet",
    log:
        LOGS / "experiments/{experiment}/{figure}.log",
    wildcard_constraints:
        figure="figure|eigenvalues",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        order=ordered(lambda w: jobs.DrawFigure(plot=own_plot(w), alpha=settings.plane.alpha)),
    script:
        "../workflow/scripts/run_job.py"


rule write_tables:
    """Set our numbers beside the first paper's three tables."""
    input:
        **aggregated(RESULTS, "plane"),
    output:
        tables=expand(
            RESULTS / "tables/plane_table{number}.{suffix}",
            number=[1, 2, 3],
            suffix=["parquet", "csv", "tex"],
        ),
    log:
        LOGS / "write_tables.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        order=ordered(lambda w: jobs.WriteTables(alpha=settings.plane.alpha)),
    script:
        "../workflow/scripts/run_job.py"
