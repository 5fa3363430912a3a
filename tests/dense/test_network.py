import torch
import torchvision

from wrlib.dense.network import DenseNetwork, folded


def test_the_folded_network_is_the_first_two_stages_of_torchvisions_resnet18():
    torch.manual_seed(0)
    stock = torchvision.models.resnet18().double().eval()
    for module in stock.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.normal_(0.5, 0.5)
            module.running_mean.normal_(0, 0.1)
    ours, ink = DenseNetwork().double(), (torch.rand(1, 1, 64, 96) < 0.2).double()
    ours.load_resnet18(stock.state_dict())
    expected = torch.nn.Sequential(*list(stock.children())[:6])(ink.expand(-1, 3, -1, -1))
    torch.testing.assert_close(folded(ours)(ink), expected.permute(0, 2, 3, 1))
