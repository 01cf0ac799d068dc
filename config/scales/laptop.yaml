# Real data on a CPU: all of MNIST, and part of CIFAR through shallower DenseNets.
shards: {runs: 2, steps: 16}

templates:
  underfit: {runs: 20}
  overfit: {runs: 20}
  mnist:
    training: {epochs: 3, log_ratio: 1.35, loss_examples: 1000}
    runs: 5
  cifar:
    training: {epochs: 4, log_ratio: 1.6, loss_examples: 500}
  student_variant: {runs: 23}
  injection_variant: {runs: 23}
  stopping_digits: {runs: 8}

experiments:
  cifar10_densenet:
    data: {train: 10000, test: 2000}
    model: {depth: 10}
  cifar100_densenet:
    data: {train: 10000, test: 5000}
    model: {depth: 16}
  teacher_many: {runs: 200}
