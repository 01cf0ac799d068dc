CAPTION = "../workflow/caption.rst"


rule draw_figure:
    """Draw one of the papers' figures, and keep the table behind it."""
    input:
        unpack(figure_inputs),
    output:
        png=report(
            RESULTS / "figures/{figure}.png",
            CAPTION,
            category="Figures",
            labels=lambda w: {"figure": short_title(w.figure)},
        ),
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
        spec=spec_of(lambda w: jobs.DrawFigure(plot=w.figure, **dict(settings.plane))),
        caption=lambda w: figures.PLOTS[w.figure].caption,
    script:
        "../workflow/scripts/run_job.py"


rule draw_experiment:
    """Draw one experiment's own figure, or its eigenvalues."""
    input:
        unpack(own_figure_inputs),
    output:
        png=report(
            RESULTS / "experiments/{experiment}/{figure}.png",
            CAPTION,
            category="Experiments",
            labels={"experiment": "{experiment}", "figure": "{figure}"},
        ),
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
        spec=spec_of(lambda w: jobs.DrawFigure(plot=own_plot(w), alpha=settings.plane.alpha)),
        caption=lambda w: f"the {'top eigenvalues' if w.figure == 'eigenvalues' else 'runs'} of ``{w.experiment}``",
    script:
        "../workflow/scripts/run_job.py"


rule write_table:
    """Set our numbers beside those of one of the first paper's tables."""
    input:
        unpack(lambda w: aggregated(plan.shown(PAPER_TABLES[w.table].shows), "plane")),
    output:
        files=[
            RESULTS / "tables/{table}.parquet",
            report(RESULTS / "tables/{table}.csv", CAPTION, category="Tables", labels={"table": "{table}"}),
            RESULTS / "tables/{table}.tex",
        ],
    log:
        LOGS / "write_table/{table}.log",
    wildcard_constraints:
        table="|".join(PAPER_TABLES),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        spec=spec_of(lambda w: jobs.WriteTable(table=w.table, alpha=settings.plane.alpha)),
        caption=lambda w: f"the first paper's Table {w.table[-1]}, with our numbers beside its own",
    script:
        "../workflow/scripts/run_job.py"
