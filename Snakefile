# datasets → train → extract → aggregate → figures and claims

from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/private.smk"
include: "rules/datasets.smk"
include: "rules/train.smk"
include: "rules/extract.smk"
include: "rules/audit.smk"
include: "rules/aggregate.smk"
include: "rules/figures.smk"
include: "rules/report.smk"
include: "rules/noise.smk"


rule all_figures:
    """Every figure and table of both papers."""
    default_target: not settings.select
    input:
        expand(RESULTS / "figures/{figure}.png", figure=sorted(FIGURES)),
        rules.write_tables.output,
        plan.eigenvalue_figures([name for name in plan.members("") if name in plan.classifiers]),
        plan.audit_pages(plan.members("")),


rule experiments:
    """The experiments in `select`, each with its own figure."""
    default_target: bool(settings.select)
    input:
        own_figures,
