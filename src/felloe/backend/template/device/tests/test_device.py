"""Run these after installing the package. They do not import it: `import torch` must be enough."""

import copy
import io

import pytest
import torch

VIEWS = {
    "as_strided": lambda x: x.as_strided((2, 2), (3, 1), 1),
    "chunk": lambda x: x.chunk(2, dim=1)[1],
    "complex": lambda x: torch.view_as_complex(x.view(12, 2)),
    "conj": lambda x: torch.view_as_complex(x.view(12, 2)).conj(),
    "conj_imag": lambda x: torch.view_as_complex(x.view(12, 2)).conj().imag,
    "detach": lambda x: x.detach(),
    "diagonal": lambda x: x.diagonal(1),
    "dtype": lambda x: x.view(torch.int32),
    "expand": lambda x: x.expand(1, 4, 6),
    "reshape": lambda x: x.t().reshape(3, 2, 4),
    "select": lambda x: x[2, 3],
    "slice": lambda x: x[1:, ::2],
    "transpose": lambda x: x.t(),
    "unfold": lambda x: x.unfold(1, 2, 3),
    "view": lambda x: x.view(2, 12),
}
WRITES = {
    "add": lambda view: view.add_(100),
    "copy": lambda view: view.copy_(torch.arange(view.numel()).view(view.shape)),
    "fill": lambda view: view.fill_(7),
    "neg": lambda view: view.neg_(),
    "out": lambda view: torch.mul(view.clone(), 3, out=view),
}


def test_arithmetic():
    result = torch.ones(2, device="acme") + 1
    assert result.device == torch.device("acme:0")
    assert result.cpu().tolist() == [2, 2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.complex64])
def test_own_kernel(dtype):
    values = torch.arange(6).view(2, 3).t().to(dtype)
    torch.testing.assert_close(values.to("acme").neg().cpu(), -values)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("view", VIEWS)
def test_writes_through_a_view_reach_the_base(view, write):
    expected = torch.arange(24.0).view(4, 6)
    base = expected.to("acme")
    for tensor in (expected, base):
        WRITES[write](VIEWS[view](tensor))
    torch.testing.assert_close(base.cpu(), expected, equal_nan=True)


def test_filling_an_expanded_view():
    base = torch.ones(3, device="acme")
    assert base.expand(2, 3).fill_(4)[1].tolist() == base.tolist() == [4, 4, 4]
    base.expand(2, 3).zero_()
    assert base.tolist() == [0, 0, 0]


def test_batch_norm_updates_its_statistics():
    layer = torch.nn.BatchNorm1d(1, momentum=1.0).to("acme")
    layer(torch.tensor([[1.0], [3.0]], device="acme")).sum().backward()
    assert layer.running_mean.item() == 2


def test_resizing_keeps_the_data():
    tensor = torch.arange(3, device="acme").resize_(1000)
    assert tensor[:3].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("model", "shape"), [(torch.nn.Linear(4, 2), (8, 4)), (torch.nn.Conv2d(1, 2, 3), (2, 1, 5, 5))]
)
def test_training_matches_the_cpu(model, shape):
    inputs = torch.randn(shape)
    weights = []
    for device in ("cpu", "acme"):
        trained = copy.deepcopy(model).to(device)
        optimizer = torch.optim.Adam(trained.parameters(), lr=0.05)
        for _ in range(5):
            optimizer.zero_grad()
            trained(inputs.to(device)).square().mean().backward()
            optimizer.step()
        weights.append(trained.weight.cpu())
    assert not torch.equal(weights[1], model.weight)
    torch.testing.assert_close(weights[1], weights[0])


def test_save_and_load_keep_the_device_and_shared_storage():
    base = torch.arange(6.0, device="acme")
    file = io.BytesIO()
    torch.save([base, base[2:]], file)
    file.seek(0)
    whole, tail = torch.load(file)
    tail.zero_()
    assert whole.device.type == "acme"
    assert whole.tolist() == [0, 1, 0, 0, 0, 0]


def test_a_seed_repeats_random_numbers():
    draws = []
    for _ in range(2):
        torch.manual_seed(1)
        draws.append(torch.randn(4, device="acme").tolist())
    assert draws[0] == draws[1]


def test_a_device_that_does_not_exist_is_refused():
    with pytest.raises(RuntimeError, match="no device acme:1"):
        torch.ones(1, device="acme:1")


def test_memory_statistics():
    before = torch.accelerator.memory_allocated()
    torch.accelerator.reset_peak_memory_stats()
    tensor = torch.empty(1000, dtype=torch.uint8, device="acme")
    assert torch.accelerator.memory_allocated() == before + 1000
    del tensor
    assert torch.accelerator.memory_allocated() == before
    assert torch.accelerator.max_memory_allocated() == before + 1000


def test_pinned_memory():
    pinned = torch.arange(4.0).pin_memory()
    assert pinned.is_pinned() and pinned[2:].is_pinned()
    assert not pinned.clone().is_pinned()
    assert pinned.to("acme", non_blocking=True).tolist() == [0, 1, 2, 3]
    (batch,) = torch.utils.data.DataLoader(torch.ones(2, 3), batch_size=2, pin_memory=True)
    assert batch.is_pinned()
    torch.accelerator.empty_host_cache()
    assert pinned.is_pinned()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype):
    layer = torch.nn.Linear(4, 2).to("acme")
    inputs = torch.ones(3, 4, device="acme")
    with torch.autocast("acme", dtype=dtype):
        output = layer(inputs)
        loss = torch.nn.functional.mse_loss(output, inputs[:, :2])
        assert (output.dtype, output.relu().dtype, loss.dtype) == (dtype, dtype, torch.float32)
        assert (inputs.double() @ inputs.double().t()).dtype == torch.float64
    loss.backward()
    assert layer.weight.grad.dtype == torch.float32
    torch.testing.assert_close(output.float(), layer(inputs), atol=0.05, rtol=0)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile(backend):
    def function(x):
        return (x @ x.t() + 1).relu().sum(dim=0)

    inputs = torch.randn(5, 3, requires_grad=True)
    on_device = inputs.detach().to("acme").requires_grad_()
    result = torch.compile(function, backend=backend, fullgraph=True)(on_device)
    result.sum().backward()
    function(inputs).sum().backward()
    assert result.device.type == "acme"
    torch.testing.assert_close(result.cpu(), function(inputs))
    torch.testing.assert_close(on_device.grad.cpu(), inputs.grad)
