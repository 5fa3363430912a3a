import pytest
import torch
import torchvision

from wrlib.dense.network import DenseNetwork, matrix_root
from wrlib.models.encoder import PatchEncoder


@pytest.fixture
def stock():
    torch.manual_seed(0)
    network = torchvision.models.resnet18(num_classes=64).double()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.normal_(0.5, 0.5)
            module.running_mean.normal_(0, 0.1)
    return network


@pytest.mark.parametrize("training", [True, False])
def test_the_patch_encoder_is_torchvisions_resnet18(stock, training):
    ours = PatchEncoder().double().train(training)
    ours.load_resnet18(stock.state_dict())
    ours.project.load_state_dict(stock.fc.state_dict())
    patches = (torch.rand(12, 32, 32) < 0.2).double()
    outputs = ours(patches), stock.train(training)(patches[:, None].expand(-1, 3, -1, -1))
    for output in outputs:
        output.square().sum().backward()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(ours.conv1.weight.grad, stock.conv1.weight.grad[:, :1])
    torch.testing.assert_close(ours.layer3[1].conv1.weight.grad, stock.layer3[1].conv1.weight.grad)
    torch.testing.assert_close(ours.bn1.running_var, stock.bn1.running_var)


def test_the_dense_network_is_its_first_two_stages(stock):
    ours, ink = DenseNetwork().double(), (torch.rand(1, 1, 64, 96) < 0.2).double()
    ours.load_resnet18(stock.state_dict())
    expected = torch.nn.Sequential(*list(stock.eval().children())[:6])(ink.expand(-1, 3, -1, -1))
    torch.testing.assert_close(ours.folded()(ink), expected.permute(0, 2, 3, 1))


def test_the_matrix_root_squares_to_its_matrix():
    cells = torch.randn(2, 200, 16, generator=torch.Generator().manual_seed(0))
    matrices = cells.mT @ cells
    root = matrix_root(matrices)
    torch.testing.assert_close(root @ root, matrices / matrices.norm(dim=(1, 2), keepdim=True))
