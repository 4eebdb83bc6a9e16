"""Small models through `opd.export`: their results, their schemas and their guards."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn, randn
from torch.export import Dim
from torch.nn import functional

import opd

from .support import Of, agree, as_torch, exported, refused


def calls(program: opd.Program) -> list[str]:
    lines = program.text().splitlines()
    return [line.split("call aten::")[1].partition("(")[0] for line in lines if "call " in line]


def check_image_layers(client: opd.Client, folder: Path) -> None:
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout()),
        *(nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, groups=8, padding="same"), nn.GroupNorm(2, 8)),
        *(nn.Hardswish(), nn.ConvTranspose2d(8, 4, 2, stride=2), nn.InstanceNorm2d(4), nn.PReLU()),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.PixelShuffle(2), nn.ReflectionPad2d(1)),
        *(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(9, 5), nn.Softplus()),
    )
    model(randn(4, 3, 8, 8))  # so that the running statistics aren't trivial
    program = exported(
        client, folder, model.eval(), randn(2, 3, 8, 8), dynamic_shapes=[{0: Dim("n")}]
    )
    assert calls(program)[:4] == ["conv2d", "batch_norm", "relu", "max_pool2d"], calls(program)
    agree(program, model, randn(1, 3, 8, 8), tolerance=1e-4)
    agree(program, model, randn(5, 8, 8, 3).permute(0, 3, 1, 2), tolerance=1e-4)


def check_sequence_layers(client: opd.Client, folder: Path) -> None:
    def forward(self: Any, ids: Tensor) -> Any:
        x = self.encoder(self.embed(ids), src_key_padding_mask=ids < 0)
        gate, value = self.norm(x).chunk(2, -1)
        x = self.conv((functional.silu(gate) * value).mT).masked_fill(ids[:, None] == 3, -torch.inf)
        return x.log_softmax(1).nan_to_num().cumsum(-1), *x.max(1), ids.shape[1] * 2 - 1

    model = Of(
        forward,
        embed=nn.Embedding(9, 8),
        encoder=nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True),
        norm=nn.RMSNorm(8),
        conv=nn.Conv1d(4, 3, 1),
    )
    shapes = [{0: Dim("batch"), 1: Dim("tokens")}]
    program = exported(client, folder, model, torch.randint(9, (2, 5)), dynamic_shapes=shapes)
    whole = {"linear", "scaled_dot_product_attention", "layer_norm", "rms_norm", "silu", "gelu"}
    assert whole <= set(calls(program)), calls(program)
    assert not {"alias", "clone", "detach", "dropout"} & set(calls(program)), calls(program)
    for shape in (1, 1), (3, 11):
        agree(program, model, torch.randint(9, shape), tolerance=1e-4)
    with refused(opd.InvalidArgument, "aten::embedding", "exported.py:"):
        program(torch.tensor([[9]]))


def check_grouped_queries(client: opd.Client, folder: Path) -> None:
    def forward(self: Any, query: Tensor, cache: Tensor) -> Any:
        each = cache[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2)
        whole = cache[:, None].expand(-1, 3, -1, -1, -1).flatten(1, 2)  # which groups otherwise
        return [functional.scaled_dot_product_attention(query, kv, kv) for kv in (each, whole)]

    model, shapes = Of(forward), [None, {2: Dim("past")}]
    args = randn(2, 6, 3, 4), randn(2, 2, 5, 4)
    program = exported(client, folder, model, *args, dynamic_shapes=shapes)
    assert calls(program).count("expand") == 1, calls(program)
    agree(program, model, randn(2, 6, 3, 4), randn(2, 2, 9, 4))


def check_recurrent_layers(client: opd.Client, folder: Path) -> None:
    model = Of(
        lambda self, x: self.gru(self.lstm(x)[0]),
        lstm=nn.LSTM(3, 2, bidirectional=True),
        gru=nn.GRU(4, 2),
    )
    agree(exported(client, folder, model, randn(2, 2, 3)), model, randn(2, 2, 3))


def check_operators_that_the_daemon_lacks(client: opd.Client, folder: Path) -> None:
    def forward(self: Any, x: Tensor) -> Any:
        return [
            *(*torch.var_mean(x, 1), *torch.var_mean(x), x.exp2(), x.std(2), x.dist(x.flip(0))),
            *(x.unfold(2, 2, 1), x.roll(1, 1), torch.einsum("abcd,abed->ace", x, x)),
            *(torch.bucketize(x, torch.linspace(-1, 1, 3)), torch.triu_indices(3, 3)),
            functional.adaptive_max_pool2d(x, 2),
            functional.interpolate(x, scale_factor=2, mode="bicubic"),
        ]

    model = Of(forward)
    agree(exported(client, folder, model, randn(2, 3, 4, 4)), model, randn(2, 3, 4, 4))


def check_random_numbers_are_new_in_each_place(client: opd.Client, folder: Path) -> None:
    def forward(self: Any, x: Tensor) -> Any:
        noise = torch.empty_like(x).normal_(3, 2)
        return torch.randn_like(x) - torch.randn_like(x), functional.dropout(x, 0.25), noise

    client.manual_seed(1)
    x = torch.ones(100_000)
    difference, dropped, noise = map(as_torch, exported(client, folder, Of(forward), x)(x))
    got = difference.var(), dropped.mean(), (dropped == 0).float().mean(), noise.mean(), noise.std()
    torch.testing.assert_close(
        torch.stack(got), torch.tensor([2, 1, 0.25, 3, 2]), rtol=0.03, atol=0
    )


def check_sizes_that_depend_on_data(client: opd.Client, folder: Path) -> None:
    def forward(self: Any, x: Tensor, count: Tensor) -> Any:
        kept, n = x[x > 0], count.item()
        torch._check(n >= 0)
        return kept, torch.ones(kept.shape[0] + n), x.shape[0] / 2, None

    model, two = Of(forward), torch.tensor(2)
    program = exported(client, folder, model, randn(4), two, dynamic_shapes=[{0: Dim("n")}, None])
    agree(program, model, randn(9), torch.tensor(5))
    with refused(opd.FailedPrecondition, ">= 0"):
        program(randn(3), -two)


def check_names_of_arguments_and_returns(client: opd.Client, folder: Path) -> None:
    def forward(self: Any, X: Tensor, state: Any, power: int, *, shift: Tensor, n: int) -> Any:
        total = X**power + state["h"][0] * state["h"][1] - state["a,) b"] + shift * n
        return {"sum": total, "parts": [X, n + 1], "é\n": X.sum()}

    def arguments() -> Any:
        return randn(2), {"h": [randn(2), randn(2)], "a,) b": randn(2)}, 3

    model, kwargs = Of(forward), {"n": 4, "shift": randn(2)}
    shapes = torch.export.ShapesCollection().dynamic_shapes(model, arguments(), kwargs)
    options = {"kwargs": kwargs, "dynamic_shapes": shapes | {"n": Dim.DYNAMIC}}
    program = exported(client, folder, model, *arguments(), **options)
    assert program.schema == (
        f"{program.op}(Tensor X, Tensor state_h_0, Tensor state_h_1, Tensor state_a___b, int n, "
        "Tensor shift) -> (Tensor sum, Tensor parts_0, int parts_1, Tensor v__)"
    ), program.schema
    (x, state, _), shift = arguments(), randn(2)
    got = program(x, *state["h"], state["a,) b"], shift=shift, n=7)
    torch.testing.assert_close(as_torch(got[0]), model(x, state, 3, shift=shift, n=7)["sum"])
    assert got[2] == 8


def check_guards(client: opd.Client, folder: Path) -> None:
    model, rows = Of(lambda self, x, y: x.sum() + y.sum()), Dim("rows", min=2, max=6)
    shapes = [{0: 2 * rows + 1}, {0: rows}]
    program = exported(client, folder, model, randn(7, 2), randn(3), dynamic_shapes=shapes)
    agree(program, model, randn(13, 2), randn(6))
    for x, y, words in [
        (randn(7, 2), randn(3).double(), ["argument y", "float32", "float64"]),
        (randn(7, 3), randn(3), ["argument x"]),
        (randn(7), randn(3), ["argument x"]),
        (randn(15, 2), randn(7), ["y.shape[0] must be at most 6"]),
        (randn(3, 2), randn(1), ["y.shape[0] must be at least 2"]),
        (randn(8, 2), randn(3), ["x.shape[0] must equal 2*y.shape[0] + 1"]),
    ]:
        with refused(opd.FailedPrecondition, *words):
            program(x, y)

    model = Of(lambda self, x: x[1:].view(-1, 2))
    program = exported(client, folder, model, randn(7), dynamic_shapes=[{0: 2 * rows + 1}])
    agree(program, model, randn(5))
    with refused(opd.FailedPrecondition, "x.shape[0] - 1 must be a multiple of 2"):
        program(randn(6))


def check_a_branch_on_a_size_is_guarded(client: opd.Client, folder: Path) -> None:
    model = Of(lambda self, x: x + 1 if x.shape[0] % 3 and x.shape[0] < 2 * x.shape[1] else x - 1)
    program = exported(client, folder, model, randn(4, 5), dynamic_shapes=[[Dim.AUTO] * 2])
    agree(program, model, randn(5, 3))
    for shape in (6, 5), (10, 5):
        with refused(opd.FailedPrecondition, "the model was traced for", "x.shape[0]"):
            program(randn(shape))

    model = Of(lambda self, x, n: x + n if n > 1 else x)
    program = exported(client, folder, model, randn(2), 4, dynamic_shapes=[None, Dim.DYNAMIC])
    agree(program, model, randn(2), 2)
    with refused(opd.FailedPrecondition, "n must be at least 2"):
        program(randn(2), 1)


def check_a_model_that_reads_strides(client: opd.Client, folder: Path) -> None:
    model = Of(
        lambda self, x: x.as_strided([2], [2]) + self.w.as_strided([2], [1]), w=randn(2, 3).T
    )
    program = exported(client, folder, model, randn(2, 3))
    agree(program, model, randn(2, 3))
    with refused(opd.FailedPrecondition, "x.stride(0) must equal 3"):
        program(client.tensor(randn(3, 2)).t())

    def forward(self: Any, x: Tensor) -> Any:
        normed = functional.group_norm(x.permute(0, 3, 1, 2), 2)  # whose strides the daemon picks
        return normed.unfold(3, 2, 1), self.part.as_strided([2], [1], 3) + 1

    model, x = Of(forward, part=randn(9)[2:]), randn(2, 3, 3, 4)
    program = exported(client, folder, model, x, dynamic_shapes=[{0: Dim("n")}])
    agree(program, model, randn(3, 3, 3, 4), tolerance=1e-4)


def check_written_inputs(client: opd.Client, folder: Path) -> None:
    def forward(self: Any, cache: Tensor, total: Tensor, at: Tensor, new: Tensor) -> Any:
        before = total.clone()
        cache.index_copy_(0, at, new)
        total[1:] += cache.sum(0)[1:]
        return before, cache * 2, new.reshape(-1) + cache.reshape(-1)[:3]

    model, args = Of(forward), [randn(4, 3), randn(3), torch.tensor([2]), randn(1, 3)]
    program = exported(client, folder, model, *(each.clone() for each in args))
    assert program.schema.count("!") == 2, program.schema
    assert "index_copy_" in calls(program), "the cache is not copied whole"
    handles = [client.tensor(each) for each in args]
    handles[0] = client.tensor(args[0].T.contiguous()).t()  # not the strides that were traced
    for _ in range(2):
        got, want = [*program(*handles), *handles], [*model(*args), *args]
        torch.testing.assert_close([as_torch(each) for each in got], want)


def check_results_share_no_memory(client: opd.Client, folder: Path) -> None:
    model = Of(lambda self, x: (x + 1, x + 1, (x + 1).clone(), self.w), w=randn(2))
    program = exported(client, folder, model, randn(2))
    results = program(torch.zeros(2))
    results[0].zero_()
    results[3].zero_()
    assert results[1].tolist() == results[2].tolist() == [1, 1]
    agree(program, model, randn(2))
