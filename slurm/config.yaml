# snakemake --profile slurm. docs/cluster.md explains the rest.
__use_yte__: true
__definitions__:
  - import os
  # Not `config:`, which any --config on the command line would drop.
  - os.environ.setdefault("INFOCURVE_DEFAULT_SCALE", "paper")

# Your cluster: account, partitions and GPU type. What stays commented out is left to SLURM's defaults.
default-resources:
  mem_mb: 2000
  # slurm_account: my_account
  # slurm_partition: cpu
set-resources:
  train_classifier: &gpu_jobs
    tasks_per_gpu: 0 # some clusters reject --ntasks-per-gpu
    # These apply only to the jobs that ask for a GPU.
    # gpu_partition: gpu
    # gpu_model: a100
    # gres: gpu:a100:1 # in place of gpu_model, if your cluster takes --gres and refuses --gpus
  train_student: *gpu_jobs
  make_features: *gpu_jobs
  extract_classifier_curvature: *gpu_jobs
  extract_student_curvature: *gpu_jobs
  extract_measurements: *gpu_jobs
  extract_array_error: *gpu_jobs
  extract_exact_error: *gpu_jobs

executor: slurm
jobs: 200
local-cores: 4
retries: 3
keep-going: true
latency-wait: 60
slurm-init-seconds-before-status-checks: 5
