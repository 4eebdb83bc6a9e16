"""What a graph may hold, and what comes out of it."""

# mypy: disable-error-code="misc, untyped-decorator"
import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import opd

from .rig import check, compiled, hearing, mlp, requests, same, twins, watching


@check
def tuned_operators_stay_whole_and_take_one_round_trip(c: opd.Client) -> None:
    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.image = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.GroupNorm(2, 4))
            self.text = nn.Sequential(nn.Linear(6, 8), nn.SiLU(), nn.LayerNorm(8), nn.RMSNorm(8))

        def forward(self, x: Tensor) -> Tensor:
            x = self.text(self.image(x))
            return functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    (model, eager), x = twins(Net().eval()), torch.randn(2, 2, 8, 8)
    with torch.no_grad():
        model(x)
        with watching(c) as ops, requests() as methods:
            got = model(x)
        same(got, eager(x))
    assert methods == ["call"], methods
    whole = "conv2d batch_norm native_group_norm linear silu layer_norm rms_norm"
    assert {*whole.split(), "scaled_dot_product_attention"} <= {*ops}, ops


@check
def lengths_may_vary(c: opd.Client) -> None:
    def function(x: Tensor, n: int) -> tuple[Tensor, Tensor, int]:
        rows = x.shape[0]
        joined = torch.cat([x, x[: rows // 2]]) * rows**-0.5
        return joined.reshape(-1) + n, torch.arange(rows * 2 + n).flip(0), rows + 1

    model = compiled(function, dynamic=True, fullgraph=True)
    for rows in 6, 9, 100_000, 0:
        x = torch.randn(rows or 4, 5 if rows else 0)
        same(model(x, rows), function(x, rows))


@check
def graphs_may_break_and_call_super(c: opd.Client) -> None:
    class Gate(nn.Linear):
        def forward(self, x: Tensor) -> Tensor:
            y = super().forward(x)
            return y.relu() if y.sum() > 0 else y.exp() * y.max().item()

    model, eager = twins(nn.Sequential(Gate(4, 4), Gate(4, 4), Gate(4, 4)))
    with torch.inference_mode(), watching(c) as ops:
        for x in torch.randn(6, 2, 4) / 2:
            same(model(x), eager(x))
    assert ops.count("linear") == 18, ops


@check
def inputs_and_buffers_may_be_written(c: opd.Client) -> None:
    class Counter(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.total = nn.Buffer(torch.zeros(3))

        def forward(self, x: Tensor, y: Tensor) -> Tensor:
            before = self.total.clone()
            self.total[1:] += x.sum()
            x.mul_(2)
            return before + y.sum()

    model, eager = twins(Counter())
    ours = torch.randn(4, 4)
    theirs = ours.clone()
    apart, overlapping = slice(2, 4), slice(0, 2)
    for turn, other in enumerate([apart, overlapping, overlapping]):
        if turn == 2:  # until now, it had been compiled for inputs that lie apart
            torch.compiler.reset()
        with warnings.catch_warnings(record=True, action="always") as caught:
            same(model(ours[:2, ::2], ours[other]), eager(theirs[:2, ::2], theirs[other]))
        assert any("overlap" in str(each.message) for each in caught) == (turn == 1)
        same((ours, model.total), (theirs, eager.total))


@check
def results_are_ordinary_tensors(c: opd.Client) -> None:
    def function(x: Tensor, image: Tensor) -> tuple[Tensor, ...]:
        y = x.T + 1
        views = y[1:], y[0].expand(3, -1), x[0], (x * 2).as_strided((2, 2), (1, 2), 1)
        return y, *views, image.sin(), x.clone(), x.sum() > 0, x.bfloat16(), x[:0] + 1

    model, x = compiled(function), torch.randn(4, 30)[:, 1::10]
    image = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    got, want = model(x, image), function(x, image)
    model(x.mul_(1), image + 1)
    same(got, want)
    for results in got, want:
        results[0].zero_()
        results[-4].zero_()
    same(got, want)
    assert got[3].data_ptr() == x.data_ptr() and x.all()
    assert got[5].resize_(1000).numel() == 1000


@check
def there_may_be_hundreds_of_tensors(c: opd.Client) -> None:
    def function(xs: list[Tensor]) -> list[Tensor]:
        return [-x for x in xs]

    xs = [torch.randn(2) for _ in range(130)]
    with watching(c) as ops:
        same(compiled(function)(xs), function(xs))
    assert ops.count("neg") == 130


@torch.library.custom_op("conformance::spin", mutates_args=())
def spin(x: Tensor) -> Tensor:
    return x.roll(1)


spin.register_fake(torch.empty_like)


@check
def what_the_daemon_lacks_runs_in_pytorch_and_is_named_once(c: opd.Client) -> None:
    def function(x: Tensor) -> Tensor:
        y = spin(spin(x.exp()).sin())
        return torch.fft.rfft(y).abs().cos().sum() + y[y > 0].sum()

    model = compiled(function, fullgraph=True, dynamic=False)
    with hearing() as heard, watching(c) as ops:
        for x in torch.randn(4), torch.randn(6):
            same(model(x), function(x))
    assert sum("conformance::spin" in text for text in heard) == 1, heard
    assert len(heard) == len({*heard}) and {"exp", "sin", "cos"} <= {*ops}


@torch.library.custom_op("conformance::in_memory_order", mutates_args=())
def in_memory_order(x: Tensor) -> Tensor:
    return x.as_strided([x.numel()], [1]).clone()


in_memory_order.register_fake(lambda x: x.new_empty(x.numel()))


@check
def what_runs_in_pytorch_gets_the_strides_of_eager_mode(c: opd.Client) -> None:
    def function(x: Tensor) -> list[Tensor]:
        return [
            in_memory_order(x.T.contiguous().view(3, 4, 1)),
            in_memory_order(x[:, ::2].clone()),
            torch.view_as_complex(x[:, 1:].clone()).abs(),
            torch.rand_like(x.T.contiguous().view(3, 4, 1)) * 0,
        ]

    x = torch.randn(4, 3)
    with hearing():
        same(compiled(function)(x), function(x))


@check
def random_numbers_are_those_of_eager_mode(c: opd.Client) -> None:
    def function(x: Tensor) -> Tensor:
        y = functional.dropout(x.exp(), 0.3) + torch.randn(40) + torch.randint(9, (40,))
        return y * torch.rand_like(y)

    model, x = compiled(function), torch.randn(40)
    runs = []
    for each in model, function:
        torch.manual_seed(7)
        runs.append([each(x), each(x), torch.rand(1)])
    same(*runs)


@check
def the_transformer_layer_of_pytorch_runs_in_the_daemon(c: opd.Client) -> None:
    x, padding = torch.randn(2, 5, 8), torch.arange(5) > torch.tensor([[4], [2]])
    for training, norm_first in (False, False), (False, True), (True, False):
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
        results = []
        for model in twins(layer.train(training)):
            torch.manual_seed(3)
            with torch.set_grad_enabled(training):
                results.append(model(x, src_key_padding_mask=padding))
        same(*results)


@check
def a_checkpoint_draws_the_same_mask_again(c: opd.Client) -> None:
    def function(x: Tensor) -> Tensor:
        return checkpoint(lambda x: functional.dropout(x.sin()).cos(), x, use_reentrant=False)

    x, grads = torch.randn(30, requires_grad=True), []
    with hearing():
        for model in compiled(function), function:
            torch.manual_seed(3)
            grads.append(torch.autograd.grad(model(x).sum(), x))
    same(*grads)


@check
def training_gives_the_losses_of_eager_mode(c: opd.Client) -> None:
    net = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), mlp())
    x, labels = torch.randn(16, 8), torch.randint(3, (16,))
    runs = []
    with watching(c) as ops:
        for model in twins(net):
            torch.manual_seed(1)
            optimizer, losses = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
            for _ in range(6):
                optimizer.zero_grad()
                with requests() as methods:
                    loss = functional.cross_entropy(model(x), labels)
                    loss.backward()
                optimizer.step()
                losses.append(loss.detach())
            runs.append((losses, [*model.state_dict().values()], methods))
    same(runs[0][:2], runs[1][:2])
    assert runs[0][2] == ["call", "call"] and "mm" in ops, runs[0][2]


@check
def gradients_equal_those_of_eager_mode(c: opd.Client) -> None:
    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed, self.conv = nn.Embedding(9, 8), nn.Conv2d(1, 4, 3, padding=1)
            self.norm = nn.LayerNorm(8)

        def forward(self, ids: Tensor, bias: Tensor) -> Tensor:
            x = self.norm(functional.silu(self.conv(self.embed(ids)[:, None]))) + bias
            attend = functional.scaled_dot_product_attention
            x = attend(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True)
            return functional.gelu(x) @ self.embed.weight.T

    models = twins(Net(), dynamic=True)
    for length in 5, 7:
        ids, bias = torch.randint(9, (3, length)), torch.randn(8, requires_grad=True)
        grads = []
        for model in models:
            first, second = model(ids, bias), model(ids.flip(1), bias)
            loss = first.mul_(2).sin().mean() + second.mean()
            grads.append(torch.autograd.grad(loss, [bias, *model.parameters()]))
        same(*grads)
