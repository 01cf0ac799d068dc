rule download:
    """Fetch a set that data_dir lacks. Always on this machine: compute nodes often have no network."""
    output:
        folder=directory(plan.downloads / "{name,mnist|cifar10|cifar100}"),
    log:
        LOGS / "download/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        order=ordered(lambda w: jobs.Download(name=w.name)),
    script:
        "../workflow/scripts/run_job.py"


rule make_dataset:
    """Generate or read one data set, with clean labels."""
    input:
        files=lambda wildcards: plan.raw_files[wildcards.dataset],
    output:
        data=RESULTS / "datasets/{dataset}.npz",
    log:
        LOGS / "make_dataset/{dataset}.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        order=ordered(lambda w: plan.make_dataset(w.dataset), shared=True),
    script:
        "../workflow/scripts/run_job.py"


rule write_shards:
    """Label every input with one run's teacher."""
    output:
        shards=shard_folder(RESULTS / "datasets/teacher/{run,[0-9]+}"),
    log:
        LOGS / "write_shards/{run}.log",
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
        runtime=minutes(shard_writing),
        mem_mb=megabytes(shard_writing),
    params:
        order=ordered(shard_writing, shared=settings.shards.keep),
    script:
        "../workflow/scripts/run_job.py"
