"""A loss as a whole method: what it is given, what is trained, and what a resumed run remembers."""

import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from infocurve import InputError
from infocurve.data.seeds import Stream, seed
from infocurve.data.synthetic import spirals, stamped
from infocurve.pipeline.jobs import Files, TrainClassifiers
from infocurve.pipeline.probe import Probe
from infocurve.pipeline.standalone import classifier_block
from infocurve.training.loop.classifiers import Classifiers
from infocurve.training.loop.inputs import batch_order
from infocurve.training.recipes.recipe import Recipe
from infocurve.training.user_code.trial import try_recipe

RUN, DATASET = 2, spirals(3, 60, 20)
IMPORTS = """
import collections, copy, functools, itertools, logging, pathlib, random, re
import numpy as np, torch
from torch import nn
from torch.nn.functional import cross_entropy as ce
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda code: (tmp_path / "mine.py").write_text(IMPORTS + dedent(code))
    sys.modules.pop("mine", None)


def block_of(loss="mine:Loss", model=None, **training):
    training = {"epochs": 3, "batch_size": 16, "rate": 0.05, "loss": loss, "log_ratio": 9} | training
    model = model or {"kind": "mlp", "hidden": [6], "activation": "tanh"}
    return classifier_block(f"{RUN}-{RUN}", 0.25, data={"kind": "digits"}, model=model, training=training)


def trained(block, dtype=torch.float32):
    learner = Classifiers(block, DATASET, torch.device("cpu"), dtype)
    for step in range(learner.steps):
        learner.update(step)
    return {name: tensor[0] for name, tensor in learner.networks.tensors().items()}


def plain_loop(block, model, optimizers, losses):
    """`losses` gives a loss for each optimiser."""
    x = torch.from_numpy(DATASET.x_train).double()
    y = torch.from_numpy(block.noise.draw(DATASET, [RUN]).train[0]).long()
    for epoch in range(3):
        for rows in batch_order(RUN, epoch, 60).long().split(16):
            for optimizer, loss in zip(optimizers, losses(x[rows], y[rows], epoch), strict=True):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
    assert_close(trained(block, torch.float64), dict(model.state_dict()), rtol=1e-7, atol=1e-8)


ELR = """
class Loss(nn.Module):
    def __init__(self, examples, classes, beta):
        super().__init__()
        self.beta, self.t = beta, torch.zeros(examples, classes)
    def forward(self, logits, labels, ids):
        p = logits.softmax(1).clamp(1e-4, 1 - 1e-4)
        self.t[ids] = self.t[ids].lerp((p / p.sum(1, keepdim=True)).detach(), 1 - self.beta)
        return ce(logits, labels) + 3 * (-(p * self.t[ids]).sum(1)).log1p().mean()
"""
NOISE_LAYER = """
class Loss(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.layer = nn.Parameter(3 * torch.eye(classes))
    def forward(self, logits, labels):
        return ce((logits.softmax(1) @ self.layer.softmax(1)).log(), labels)
"""


def test_early_learning_written_outside_the_package_gives_the_built_in_weights(write):
    write(ELR)
    ours = trained(block_of({"kind": "mine:Loss", "args": {"beta": 0.6}}, validation=0.2))
    assert_close(ours, trained(block_of({"kind": "elr", "beta": 0.6}, validation=0.2)), rtol=0, atol=0)


@pytest.mark.parametrize(("given", "rate"), [({}, 0.25), ({"rate": 0.5}, 0.5), ({"rate": 0}, 0)])
def test_co_teaching_follows_a_plain_loop_over_two_networks(given, rate):
    block = block_of({"kind": "co_teaching", "ramp_epochs": 2, **given})
    f, g = (block.model.build(run, (2,), 3).double() for run in (RUN, seed(Stream.WEIGHTS, RUN, 1)))

    def losses(x, y, epoch):
        kept = int((1 - min(epoch / 2 * rate, rate)) * len(y))
        by_f, by_g = (np.argsort(cross_entropy(h(x), y, reduction="none").tolist())[:kept] for h in (f, g))
        return cross_entropy(f(x[by_g]), y[by_g]), cross_entropy(g(x[by_f]), y[by_f])

    plain_loop(block, f, [torch.optim.Adam(h.parameters(), 0.05) for h in (f, g)], losses)


def test_a_losses_parameters_are_trained_with_the_models(write):
    write(NOISE_LAYER)
    block = block_of()
    model, loss = block.model.build(RUN, (2,), 3).double(), __import__("mine").Loss(3).double()
    optimizer = torch.optim.Adam([*model.parameters(), loss.layer], 0.05)
    plain_loop(block, model, [optimizer], lambda x, y, epoch: [loss(model(x), y)])


@pytest.mark.parametrize(
    "holder",
    [
        "held = {0: [layer]}; self.get = lambda: held[0][0]",
        "self.get = functools.partial(lambda each: each, layer)",
        "self.get = collections.deque([layer.detach().requires_grad_()]).__getitem__; "
        "self.get = functools.partial(self.get, 0)",
        "global kept; kept = layer; self.get = lambda: kept",
    ],
)
def test_parameters_in_any_holder_are_trained_as_an_attribute_is(write, holder):
    write(
        NOISE_LAYER
        + f"""
class Held:
    def __init__(self, classes):
        layer = nn.Parameter(3 * torch.eye(classes))
        {holder}
    def __call__(self, logits, labels):
        return ce((logits.softmax(1) @ self.get().softmax(1)).log(), labels)
"""
    )
    assert_close(trained(block_of("mine:Held")), trained(block_of()), rtol=0, atol=0)


def test_a_leaf_for_one_step_or_one_that_the_loss_trains_itself_is_not_refused(write):
    write("""
    class Loss:
        w = None
        def __call__(self, labels, inputs, model):
            self.w = torch.zeros(3, requires_grad=True) if self.w is None else self.w
            self.w.data += 0.01
            self.last = inputs.clone().requires_grad_()
            return ce(model(self.last) + 0 * self.w, labels)
    """)
    assert_close(trained(block_of()), trained(block_of("torch.nn:CrossEntropyLoss")))


def test_a_models_weights_that_are_not_among_its_parameters_are_refused(write):
    write("""
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(2, 3)
            self.more = [nn.Linear(3, 3)]
        def forward(self, x):
            return self.more[0](super().forward(x))
    """)
    with pytest.raises(InputError, match=r"depends on model\.more\[0\]"):
        trained(block_of("ce", {"kind": "mine:Net"}))


def test_a_loss_is_given_what_it_names(write):
    write("""
    seen = []
    def Loss(examples, classes, build, run, true_noise_rate, true_transition):
        seen.append((examples, classes, run, true_noise_rate, true_transition, build(), build()))
        def loss(inputs, targets, ids, model, step, epoch):
            seen.append((inputs.shape, ids, step, epoch, model))
            return ce(inputs, targets)
        return loss
    """)
    assert_close(
        trained(block_of(validation=0.2)), trained(block_of("torch.nn:CrossEntropyLoss", validation=0.2))
    )
    (*facts, transition, first, second), *steps = sys.modules["mine"].seen
    assert facts == [48, 3, RUN, 0.25]
    assert_close(transition, 0.125 + 0.625 * torch.eye(3))
    assert len({next(each.parameters()).sum().item() for each in (first, second, steps[0][-1])}) == 3
    assert [each[2:4] for each in steps] == [(step, step // 3) for step in range(9)]
    assert steps[0][0] == (16, 3)
    assert sorted(torch.cat([each[1] for each in steps[3:6]]).tolist()) == list(range(48))


def test_under_bfloat16_every_pass_is_cast_but_not_the_loss(write):
    write("""
    seen = set()
    def Loss(labels, inputs, model):
        hook = model[-1].register_forward_hook(lambda _, x, out: seen.add(("layer", out.dtype)))
        logits = model(inputs)
        hook.remove()
        seen.add(("loss", (logits @ logits.T).dtype))
        return ce(logits, labels)
    """)
    trained(block_of(precision="bfloat16"))
    assert sys.modules["mine"].seen == {("layer", torch.bfloat16), ("loss", torch.float32)}


@pytest.mark.parametrize("model", [{"kind": "lenet5"}, {"kind": "densenet", "depth": 7, "growth": 4}])
def test_a_loss_that_asks_for_the_model_may_differentiate_it_twice(write, model):
    write("""
    def Loss(logits, labels, model):
        loss = ce(logits, labels)
        first, = torch.autograd.grad(loss, next(model.parameters()), create_graph=True)
        return loss + first.square().sum()
    """)
    block, dataset = block_of(model=model, optimizer="sgd"), stamped(10, 32, 16, 10)
    learner, plain = Classifiers(block, dataset, torch.device("cpu")), block.model.build(RUN, (3, 32, 32), 10)
    learner.update(0)
    x, y = torch.from_numpy(dataset.inputs()[0]), torch.from_numpy(learner.labels.train[0]).long()
    sys.modules["mine"].Loss(plain(x), y, plain).backward()
    torch.optim.SGD(plain.parameters(), 0.05).step()
    assert_close(
        {name: each[0] for name, each in learner.networks.tensors().items()}, dict(plain.state_dict())
    )


def test_training_on_the_cpu_seeds_no_gpu(write, job_of, monkeypatch):
    write("def net(classes): return nn.Sequential(nn.Dropout(), nn.Linear(2, classes))")
    for name in "manual_seed", "manual_seed_all":
        monkeypatch.setattr(torch.cuda, name, lambda _: pytest.fail("a GPU was seeded"))
    assert job_of(block_of("co_teaching", {"kind": "mine:net"}), DATASET).run()


def weighted(start, weight, top=""):
    """A plain class, whose loss is weighted by something that it remembers."""
    return f"""
{top}
class Loss:
    shared = 0
    def __init__(self, build):
        {start}
    def __call__(self, logits, labels, inputs, model):
        {weight}
        return ce(logits * (1 + 0.1 * w), labels)
"""


RESUMED = {
    "noise layer": NOISE_LAYER,
    "memory": ELR.replace(", beta)", ", beta=0.5)"),
    "counter": weighted("self.n = 0", "self.n += 1; w = self.n"),
    "class": weighted("pass", "Loss.shared += 1; w = Loss.shared"),
    "global": weighted("pass", "global n; n += 1; w = n", "n = 0"),
    "closure": weighted("a = [0]; self.f = lambda: a.append(1) or len(a)", "w = self.f()"),
    "default": weighted("pass", "w = f()", "def f(a=[]): a.append(1); return len(a)"),
    "array": weighted("self.a = np.zeros(4); self.b = self.a[:2]", "self.a += 1; w = self.b.sum()"),
    "history": weighted(
        "self.h = collections.defaultdict(list); self.q = collections.deque(maxlen=3)",
        "self.h[1, 2].append(logits.detach().numpy().std()); self.q.append(logits.detach().numpy());"
        " w = sum(self.h[1, 2]) + sum(each.max() for each in self.q)",
    ),
    "late": weighted("pass", "w = self.w = getattr(self, 'w', 0) + logits.detach().std()"),
    "generators": weighted(
        "self.g = np.random.default_rng(0), np.random.RandomState(0), random.Random(0), torch.Generator()",
        "w = sum(each.random() for each in self.g[:3]) + torch.rand(1, generator=self.g[3])",
    ),
    "global generators": weighted("pass", "w = np.random.rand() + random.random() + torch.rand(1)"),
    "own optimiser": weighted(
        "self.peer = build(); self.adam = torch.optim.Adam(self.peer.parameters(), 0.1); self.n = 0",
        "ce(self.peer(inputs), labels).backward(); self.n += 1; self.n % 4 or self.adam.step();"
        " w = self.peer(inputs).detach()",
    ),
    "teacher": weighted(
        "self.t = build().requires_grad_(False)",
        "[setattr(t, 'data', 0.9 * t + 0.1 * s.data)"
        " for t, s in zip(self.t.parameters(), model.parameters())]; w = self.t(inputs)",
    ),
    "changed model": weighted(
        "self.n = 0", "self.n += 1; self.n == 2 and model[-1].requires_grad_(False); w = 0"
    ),
    "pandas": weighted(
        "import pandas; self.s = pandas.Series(np.ones(3), list('abc'))",
        "w = self.s['b']",
    ),
    "slots": weighted(
        "self.s = Slots()",
        "self.s.n += 1; w = self.s.n",
        "class Slots:\n __slots__ = 'n',\n def __init__(s): s.n = 0",
    ),
    "cached": weighted(
        "pass", "w = f(len(labels))", "@functools.cache\ndef f(n): return torch.tensor(n / 9)"
    ),
    "harmless": weighted(
        "self.a = logging.getLogger('a'), pathlib.Path('a'), re.compile('a'),"
        " functools.partial(torch.add, 1)",
        "w = 0",
    ),
}
STARTED_OVER = {
    "iterator": weighted("self.n = (n for n in range(99))", "w = next(self.n)"),
    "library's": weighted("self.n = bytearray()", "self.n.append(1); w = len(self.n)"),
    "late copy": weighted(
        "self.t = None", "self.t = self.t or copy.deepcopy(model); w = self.t(inputs).data"
    ),
    "late view": weighted("self.v = None", "w = self.v = model[-1].bias.data if self.v is None else self.v"),
}


def forget():
    for name in "mine", "late":
        sys.modules.pop(name, None)


def resumed(job, workers=0):
    """Return the updates of the resumed job, which must end on an unbroken one's bytes."""
    unbroken = job.run()
    job.workers = workers
    forget()
    job.terminate(at=5)
    forget()
    assert job.run() == unbroken
    return job.updates


@pytest.mark.parametrize("name", [*RESUMED, *STARTED_OVER, "co_teaching"])
def test_a_method_resumes_to_an_unbroken_runs_bytes_or_starts_over(name, write, job_of, caplog):
    write((RESUMED | STARTED_OVER).get(name, ""))
    updates = resumed(job_of(block_of(name if name == "co_teaching" else "mine:Loss"), DATASET))
    assert updates == list(range(0 if name in STARTED_OVER else 6, 12))
    assert ("starts over" in caplog.text) == (name in STARTED_OVER)


def test_a_module_that_is_imported_late_remembers_too(write, job_of, tmp_path):
    (tmp_path / "late.py").write_text("import random\nown, calls = random.Random(0), []")
    write(weighted("pass", "import late; late.calls.append(late.own.random()); w = sum(late.calls)"))
    assert resumed(job_of(block_of(), DATASET)) == list(range(6, 12))


def test_a_users_model_optimiser_scheduler_and_transform_remember_too(write, job_of):
    write("""
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(192, 10)
            self.calls = 0
        def forward(self, x):
            self.calls += self.training
            return super().forward(x.flatten(1)) / (1 + self.calls)
    class Optimiser(torch.optim.Adam):
        calls = 0
        def step(self):
            self.calls += 1
            self.calls % 4 and super().step()
    class Scheduler:
        def __init__(self, optimizer):
            self.optimizer, self.calls = optimizer, 1
        def step(self):
            self.calls += 1
            self.optimizer.param_groups[0]["lr"] /= self.calls
    def roll():
        own = np.random.default_rng(0)
        return lambda image: image.roll(int(own.integers(8) + np.random.randint(8)), 1)
    """)
    own = {"optimizer": "mine:Optimiser", "scheduler": "mine:Scheduler", "augment": "mine:roll"}
    block = block_of("ce", {"kind": "mine:Net"}, **own)
    assert resumed(job_of(block, stamped(10, 8, 60, 20)), workers=2) == list(range(6, 12))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (weighted("self.build = build", "w = self.build()(inputs)"), r"must call build\(\) in __init__"),
        (
            weighted("self.w = {}", "w = self.w.setdefault('a', nn.Parameter(torch.ones(1)))"),
            r"depends on loss\.w\['a'\], which nothing trains",
        ),
        (
            weighted(
                "self.n, self.w = 0, torch.ones(1)", "self.n += 1; w = self.w.requires_grad_(self.n > 9)"
            ),
            r"depends on loss\.w, which nothing trains",
        ),
        (
            "layer = None\n"
            + weighted("pass", "global layer; layer = layer or nn.Linear(2, 3); w = layer(inputs)"),
            r"layer.*which nothing trains",
        ),
    ],
)
def test_what_nothing_would_train_is_refused(write, code, message):
    write(code)
    with pytest.raises(InputError, match=message):
        trained(block_of())


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"optimizer": {"kind": "adam", "args": {"beta": 1}}}, "Adam cannot be built.*beta"),
        ({"optimizer": {"kind": "adam", "args": {"betas": [0.9]}}}, "Adam cannot be built"),
        ({"optimizer": {"kind": "lbfgs", "args": {"line_search_fn": "wolfe"}}}, "LBFGS.*strong_wolfe"),
        ({"optimizer": "rprop", "weight_decay": 0.1}, "Rprop cannot be built.*weight_decay"),
        ({"scheduler": {"kind": "StepLR", "args": {"step_size": 1, "gamma": "half"}}}, "StepLR cannot"),
        ({"scheduler": {"kind": "StepLR", "args": {"steps": 1}}}, "StepLR cannot be built"),
        ({"loss": {"kind": "mine:Loss", "args": {"beta": 0.5, "gamma": 1}}}, "cannot be built.*gamma"),
        ({"loss": "mine:Loss"}, "cannot be built.*beta"),
        ({"loss": "mine:indexed"}, "cannot be called.*'index'.*may also name ids"),
    ],
)
def test_a_trial_finds_a_wrong_argument_without_the_data(write, training, message):
    write(ELR + "def indexed(logits, labels, index): ...")
    with pytest.raises(InputError, match=message):
        try_recipe(Recipe.model_validate(training))


@pytest.mark.parametrize(
    "training", [{"optimizer": "rprop"}, {"optimizer": {"kind": "sgd", "args": {"a": 1}}}]
)
def test_the_planner_tries_any_optimiser_but_the_plain_ones(training):
    inputs = Files({"data": [Path("data.npz")]})
    assert Probe.of(TrainClassifiers(block=block_of("ce", **training)), inputs)
    assert not Probe.of(TrainClassifiers(block=block_of("ce")), inputs)


def test_a_trial_builds_the_loss_for_as_many_examples_as_are_fitted(write):
    write(
        "class Weighted:\n"
        "    def __init__(self, examples): self.weights = list(range(1000))[:examples]\n"
        "    def __call__(self, logits, labels): ..."
    )
    loss = try_recipe(Recipe(loss="mine:Weighted", validation=0.2), rows=100)["loss"]
    assert loss.weights == list(range(80))


def test_a_trial_repeats_itself_and_refuses_nothing_for_its_own_toy_sizes(write):
    write(NOISE_LAYER + "def sized(examples): assert examples == 50_000")
    recipe, before = Recipe(loss="mine:Loss", scheduler="OneCycleLR"), torch.get_rng_state()
    assert try_recipe(recipe)["loss_values"] == try_recipe(recipe)["loss_values"] != []
    assert try_recipe(Recipe(loss="mine:sized"))["loss"].__name__ == "sized"
    assert torch.equal(before, torch.get_rng_state())
