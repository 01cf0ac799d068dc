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
        spec=specs.download,
    script:
        "../workflow/scripts/download.py"


rule make_dataset:
    """Generate or read one data set, with clean labels."""
    input:
        files=lambda wildcards: plan.raw_files[wildcards.dataset],
    output:
        data=RESULTS / "datasets/{dataset}.npz",
    log:
        LOGS / "make_dataset/{dataset}.log",
    cache: CACHING
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
    params:
        spec=specs.dataset,
    script:
        "../workflow/scripts/make_dataset.py"


rule write_shards:
    """Label every input with one run's teacher."""
    output:
        shards=shard_folder(RESULTS / "datasets/teacher/{run,[0-9]+}"),
    log:
        LOGS / "write_shards/{run}.log",
    cache: CACHING and settings.shards.keep
    conda:
        ENVIRONMENT
    resources:
        cpus=one_per_thread,
        runtime=requests.shard_minutes,
        mem_mb=requests.shard_megabytes,
    params:
        spec=specs.shards,
    script:
        "../workflow/scripts/write_shards.py"
