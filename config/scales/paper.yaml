# As published: config.yaml unchanged. For a machine or a cluster with GPUs.
device: auto
