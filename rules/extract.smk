rule extract_trajectory:
    """Turn one block's predictions into points in the information plane."""
    input:
        data=dataset_of,
        predictions=rules.train_classifier.output.predictions,
        losses=rules.train_classifier.output.losses,
    output:
        trajectory=RESULTS / "runs/{experiment}/{noise}/{block}/trajectory.parquet",
        confusions=RESULTS / "runs/{experiment}/{noise}/{block}/confusions.parquet",
    log:
        LOGS / "extract_trajectory/{experiment}/{noise}/{block}.log",
    # Before more training, so that a run which is cut short has measured all that it finished.
    priority: 3
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        spec=spec_of(
            lambda w: jobs.ExtractTrajectory(experiment=w.experiment, estimator=settings.plane.estimator)
        ),
    script:
        "../workflow/scripts/run_job.py"


rule extract_classifier_curvature:
    """Find the top eigenvalues at each of a classifier's snapshots."""
    input:
        data=dataset_of,
        weights=rules.train_classifier.output.weights,
    output:
        eigenvalues=RESULTS / "runs/{experiment}/{noise}/{block}/eigenvalues.parquet",
    log:
        LOGS / "extract_classifier_curvature/{experiment}/{noise}/{block}.log",
    conda:
        ENVIRONMENT
    resources:
        **on_a_device(classifier_curvature),
    params:
        spec=spec_of(classifier_curvature),
    script:
        "../workflow/scripts/run_job.py"


rule extract_array_error:
    """Estimate the students' test error at every snapshot, from the orthogonal array."""
    input:
        losses=rules.train_student.output.losses,
        weights=rules.train_student.output.weights,
    output:
        steps=RESULTS / "runs/{experiment}/{block}/array_steps.parquet",
    log:
        LOGS / "extract_array_error/{experiment}/{block}.log",
    priority: 2
    conda:
        ENVIRONMENT
    resources:
        **on_a_device(array_error),
    params:
        spec=spec_of(array_error),
    script:
        "../workflow/scripts/run_job.py"


rule extract_exact_error:
    """Sum one student's test error over every row of its teacher's shards."""
    input:
        losses=rules.train_student.output.losses,
        weights=rules.train_student.output.weights,
        shards=RESULTS / "datasets/teacher/{run}",
    output:
        steps=RESULTS / "runs/{experiment}/{block}/exact_steps_{run}.parquet",
    log:
        LOGS / "extract_exact_error/{experiment}/{block}/{run}.log",
    priority: 2
    conda:
        ENVIRONMENT
    resources:
        **on_a_device(exact_error),
    params:
        spec=spec_of(exact_error),
    script:
        "../workflow/scripts/run_job.py"


rule extract_student_curvature:
    """Find the students' eigenvalues and both entropies, or those of any regression."""
    input:
        data=data_files,
        losses=rules.train_student.output.losses,
        weights=rules.train_student.output.weights,
    output:
        eigenvalues=RESULTS / "runs/{experiment}/{block}/eigenvalues.parquet",
        entropies=RESULTS / "runs/{experiment}/{block}/entropies.parquet",
    log:
        LOGS / "extract_student_curvature/{experiment}/{block}.log",
    priority: 2
    conda:
        ENVIRONMENT
    resources:
        **on_a_device(student_curvature),
    params:
        spec=spec_of(student_curvature),
    script:
        "../workflow/scripts/run_job.py"
