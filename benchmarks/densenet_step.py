"""A training step of DenseNet-BC-100 on 64 images of CIFAR-100's shape, and then a test batch of 64.

The peer is the same module in eager PyTorch, channels last, with PyTorch's fused SGD. Each repeat starts from
the same weights, since at the paper's rate of 0.1 a few steps amplify rounding.
"""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from benchmarks.harness import CPU, Case
from infocurve.data.synthetic import stamped
from infocurve.pipeline.standalone import classifier_block
from infocurve.training.loop.classifiers import Classifiers
from infocurve.training.loop.inputs import batch_order

BATCH = 64
Answer = dict[str, Tensor]


def cases() -> Iterator[Case]:
    block = classifier_block(extends="cifar100_densenet")
    dataset = stamped(classes=100, size=32, train=BATCH, test=BATCH)
    (x, x_test), y = map(torch.from_numpy, dataset.inputs()), torch.from_numpy(dataset.y_train).long()
    learner, model = Classifiers(block, dataset, CPU), block.model.build(0, x.shape[1:], 100)
    first, start = copy.deepcopy(learner.state_dict()), copy.deepcopy(model.state_dict())
    recipe, rows = block.recipe, batch_order(0, 0, BATCH)
    batch, test_batch = (each.contiguous(memory_format=torch.channels_last) for each in (x[rows], x_test))

    def ours() -> Answer:
        learner.load_state_dict(copy.deepcopy(first))
        learner.update(0)
        tensors = {name: tensor[0] for name, tensor in learner.networks.tensors().items()}
        return tensors | {"logits": learner.networks.logits(x_test)[0].T}

    def eager() -> Answer:
        model.load_state_dict(start)
        settings = {"momentum": recipe.momentum, "weight_decay": recipe.weight_decay, "nesterov": True}
        optimizer = torch.optim.SGD(model.parameters(), recipe.rate, fused=True, **settings)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model.train()(batch), y[rows]).backward()
        optimizer.step()
        with torch.inference_mode():
            return model.state_dict() | {"logits": model.eval()(test_batch)}

    def agree(our: Answer, their: Answer) -> None:
        """Compare the logits, and the step's change to the weights and to the running statistics."""
        assert (our["logits"] - their["logits"]).norm() < 1e-3 * their["logits"].norm()
        for name, before in start.items():
            if before.is_floating_point():
                assert (our[name] - their[name]).norm() < 2e-2 * (their[name] - before).norm(), name

    yield Case("densenet_step", ours, {"eager PyTorch, channels last": eager}, agree)
