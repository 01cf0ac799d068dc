# Applies to every run, on a cluster too, and wins key by key: so it shares no key with slurm/config.yaml.
__use_yte__: true
__definitions__:
  - import os

# `--cores 8` on two processors still runs two jobs at a time.
resources:
  cpus: ?len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
set-resource-scopes:
  cpus: local

# Without `code`, which goes by file times. Each job's params hold a hash of the code that it uses.
rerun-triggers: [mtime, params, input]
rerun-incomplete: true
scheduler: greedy

# Setting SNAKEMAKE_OUTPUT_CACHE to a folder is all that it takes to share results between checkouts.
?if os.environ.get("SNAKEMAKE_OUTPUT_CACHE"):
  cache: [make_dataset, train_classifier, train_student]
