# Your settings, laid over infocurve's own. docs/config.md describes every key.
#
#   infocurve run experiments --configfile infocurve.yaml
#   infocurve run experiments --configfile infocurve.yaml --profile slurm

# scale: quick      # test, quick, laptop or paper; with --profile slurm, paper unless you say otherwise
# device: auto      # auto, cpu or cuda
# data_dir: data    # where MNIST and CIFAR are; they are downloaded otherwise

# What the target `experiments` runs. Each gets results/<scale>/experiments/<name>/figure.png.
select: [my_experiment]

experiments:
  my_experiment:
    data: {kind: digits}    # 5,000 MNIST digits that need no download
    # data: {kind: table, path: features.csv, label: class}
    # data: {kind: images, path: photos, size: 32}    # photos/<class>/<picture>

    model: {kind: mlp, hidden: [64], activation: relu}
    # model: {kind: lenet5}
    # model: {kind: "torchvision.models:resnet18", args: {num_classes: 10}}    # wants data.channels: 3
    # model: {kind: "my_models:build"}    # build() in my_models.py, in this folder

    training: {optimizer: adam, rate: 0.001, batch_size: 128, epochs: 10}
    noise: [0, 0.2]    # the share of labels that are made wrong
    runs: 5            # seeds 0 to 4
    # curvature: {k: 5, steps: 10}    # also log and draw the top eigenvalues
