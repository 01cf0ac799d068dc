# As published: config.yaml unchanged. For a GPU cluster.
device: cuda
