import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from rtdefect import FormatError, InputError
from rtdefect.models.attention import intrinsic_mean_attention
from rtdefect.models.checkpoint import load_checkpoint, read_tensors, write_tensors
from rtdefect.models.lie import Lie
from rtdefect.models.odnet import OrthogonalLayer
from rtdefect.models.pretrained import imagenet_network
from rtdefect.models.students import Student
from rtdefect.models.taps import tap_widths, tapped_backbone
from tests.ops import reference
from tests.ops.test_kernels import maps


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_papers_networks_have_the_papers_sizes():
    assert parameters(Student("bottleneck").paper_trunk(3)) == pytest.approx(0.034e6, rel=0.03)
    assert parameters(Student("bottleneck", 4).paper_trunk(3)) == pytest.approx(5.16e6, rel=0.07)
    assert parameters(Lie(None).build()) == pytest.approx(6.5e6, rel=0.03)


def test_the_grey_stem_equals_grey_copied_to_three_channels(tmp_path):
    stock = timm.create_model("resnet18").eval()
    save_file(stock.state_dict(), weights := tmp_path / "resnet18.safetensors")
    grey = torch.randn(2, 1, 40, 40)
    ours = imagenet_network(str(weights), keep_classifier=True).eval()
    torch.testing.assert_close(ours(grey), stock(grey.expand(-1, 3, -1, -1)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "widths"),
    [("mobilenetv3_large_100", [80, 112, 160]), ("resnet34", [128, 256, 512]), ("regnetx_002", [56, 152, 368])],
)
def test_any_backbone_can_be_tapped(name, widths):
    trunk = tapped_backbone(name, pretrained=False)
    assert tap_widths(trunk) == widths
    assert not any("classifier" in key or key.startswith(("fc", "head")) for key in trunk.state_dict())


def test_a_name_that_is_no_network():
    with pytest.raises(InputError, match="not a timm model"):
        imagenet_network("hf-hub:someone/something")


def test_torch_attention_is_the_reference_and_has_finite_gradients():
    x = torch.from_numpy(maps((2, 19, 7, 5))).requires_grad_()
    np.testing.assert_allclose(intrinsic_mean_attention(x).detach(), reference.attention(x.detach().numpy()), rtol=1e-4)
    for each in (x, torch.zeros(1, 4, 1, 1, requires_grad=True)):
        assert torch.autograd.grad(intrinsic_mean_attention(each).sum(), each)[0].isfinite().all()


def off_diagonal(us):
    unit = torch.nn.functional.normalize(us.detach(), dim=0)
    return (unit.T @ unit - torch.eye(us.shape[1])).abs().max()


def test_the_orthogonal_layer_is_restored_by_a_small_move():
    torch.manual_seed(0)
    layer = OrthogonalLayer(100, 40, orthogonal=True, skip=True)
    before = layer.us.detach().clone()
    layer.start_from_svd()
    assert off_diagonal(layer.us) < 1e-5 < off_diagonal(before)
    torch.testing.assert_close(layer.us @ layer.us.T, before @ before.T)  # US is W, rotated

    layer.us.data += 1e-3 * torch.randn(100, 40)
    stepped = layer.us.detach().clone()
    layer.restore_orthogonality()
    assert off_diagonal(layer.us) < 1e-5 < off_diagonal(stepped)
    assert (layer.us - stepped).norm() < 0.02 * stepped.norm()
    torch.testing.assert_close(layer.us.norm(dim=0), stepped.norm(dim=0))


def test_training_keeps_the_columns_orthogonal(trained):
    us = load_checkpoint(trained("odnet").checkpoint).network.head[1].us
    assert us.shape == (1000, 512)
    assert off_diagonal(us) < 1e-4


def test_bad_checkpoints(trained, tmp_path):
    good, bad = trained("sokd").checkpoint, tmp_path / "bad.safetensors"
    tensors, text = read_tensors(good)
    cases = {
        "truncated": lambda: bad.write_bytes(good.read_bytes()[:-100]),
        "not an rtdefect checkpoint": lambda: save_file(tensors, bad),
        "format 2, and this release reads up to 1": lambda: write_tensors(
            bad, tensors, text.replace('"version":1', '"version":2')
        ),
        "do not fit": lambda: write_tensors(bad, tensors, text.replace('"width":1.0', '"width":2.0')),
    }
    for message, damage in cases.items():
        damage()
        with pytest.raises(FormatError, match=message):
            load_checkpoint(bad)
