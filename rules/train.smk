# Where and how a job runs is in its resources, so that changing it retrains nothing.


rule train_classifier:
    """Train one block of seeds at one noise level."""
    input:
        data=dataset_of,
        named=lambda w: plan.named_files(w.experiment, w.noise),
        after=lambda w: plan.checks_before(w.experiment, w.noise, w.block),
    output:
        predictions=RESULTS / "runs/{experiment}/{noise}/{block}/predictions.parquet",
        losses=RESULTS / "runs/{experiment}/{noise}/{block}/losses.parquet",
        weights=RESULTS / "runs/{experiment}/{noise}/{block}/weights.parquet",
        transitions=RESULTS / "runs/{experiment}/{noise}/{block}/transitions.parquet",
        scores=RESULTS / "runs/{experiment}/{noise}/{block}/scores.parquet",
        changes=RESULTS / "runs/{experiment}/{noise}/{block}/changes.parquet",
    log:
        LOGS / "train_classifier/{experiment}/{noise}/{block}.log",
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        **on_a_device(classifier_training),
        workers=settings.workers,
        cpus_per_task=lambda wildcards, threads: threads + settings.workers if settings.workers else None,
    params:
        spec=spec_of(classifier_training, shared=True),
    script:
        "../workflow/scripts/run_job.py"


rule train_student:
    """Train one block of students, each on its own teacher, or of any regression."""
    input:
        data=data_files,
    output:
        losses=RESULTS / "runs/{experiment}/{block}/losses.parquet",
        weights=RESULTS / "runs/{experiment}/{block}/weights.parquet",
    log:
        LOGS / "train_student/{experiment}/{block}.log",
    priority: 2
    conda:
        ENVIRONMENT
    resources:
        **on_a_device(student_training),
    params:
        spec=spec_of(student_training, shared=True),
    script:
        "../workflow/scripts/run_job.py"
