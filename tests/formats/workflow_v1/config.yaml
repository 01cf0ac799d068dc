experiments:
  classifier:
    data: {kind: spirals, classes: 3, train: 30, test: 12}
    model:
      kind: mlp
      hidden: [3]
      activation: tanh
      init: pytorch
    training: {optimizer: adam, batch_size: 16, epochs: 2, rate: 0.1}
    noise: [0.2]
    runs: 2
  student:
    data: {kind: teacher, bits: 8, train: 10}
    model:
      hidden: [3, 2]
      sigmoid_layers: 1
    training: {steps: 4, snapshot_every: 2}
