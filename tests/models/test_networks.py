import numpy as np
import pytest
import timm
import torch
import torchvision

from wrlib.io.compute import choose_compute
from wrlib.models.classifiers import Classifier
from wrlib.models.pretrained import WeightsUnavailable, imagenet_hub_name, pretrained_state, timm_network
from wrlib.models.segmenters import Segmenter
from wrlib.pages.label_images import BLUES
from wrlib.retrieval.prediction import label_page, load_network, mean_outputs, save_network
from wrlib.sampling.pictures import Pictures
from wrlib.training.image_tasks import ClassTask, PixelTask
from wrlib.training.loop import train

CPU = choose_compute("cpu", "fp32")
PLAIN = torch.zeros(3), torch.full((3,), 255.0)
IMAGES = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)


def first_weights(model):
    return next(model.parameters()).detach().clone()


@pytest.mark.parametrize("network", ["cnn3", "vgg19_bn", "inception_v3", "resnet152", "densenet121"])
def test_each_classifier_takes_torchvisions_weights_trains_and_predicts(network, tmp_path):
    model = Classifier(network, 3, {"cnn3": 0, "inception_v3": 0}.get(network, 32))
    if network != "cnn3":
        quick = {"init_weights": False} if network in ("vgg19_bn", "inception_v3") else {}
        stock = torchvision.models.get_model(network, **quick)
        torch.save(stock.state_dict(), tmp_path / "w.pth")
        model.start_from(str(tmp_path / "w.pth"), *PLAIN)
        assert torch.equal(first_weights(model), first_weights(stock))
        (tmp_path / "w.pth").unlink()
    before, pictures = first_weights(model), Pictures(IMAGES, model.side, whole=True)
    # Three images in batches of two would leave a last batch of one.
    task = ClassTask(model, pictures, np.arange(3), 2, True, 0)
    train(task, CPU, steps=2, learning_rate=1e-6, optimiser="sgd", momentum=0)
    assert not torch.equal(first_weights(model), before)
    outputs = mean_outputs(model, pictures, CPU)
    assert outputs.shape == (3, 3) and np.isfinite(outputs).all()


@pytest.mark.parametrize("side", [32, 256])
def test_vgg_gives_the_outputs_and_gradients_of_timms_own(side):
    ours = timm_network("vgg11", 3, side).eval()
    with torch.device("meta"):
        stock = timm.create_model("vgg11", num_classes=3).eval()
    stock.load_state_dict(ours.state_dict(), assign=True)
    pictures = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0), requires_grad=True)
    outputs = [network(pictures) for network in (ours, stock)]
    gradients = [torch.autograd.grad(output.sum(), pictures)[0] for output in outputs]
    for got, expected in (outputs, gradients):
        assert (got - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(
    ("network", "encoder"), [("cnn5", ""), ("segnet", "vgg19_bn"), ("deeplabv3", "resnet18")]
)
def test_each_segmenter_trains_and_labels_a_page_smaller_than_its_crop(network, encoder, tmp_path):
    model = Segmenter(network, side=32)
    if encoder:
        stock = torchvision.models.get_model(encoder, **({"init_weights": False} if "vgg" in encoder else {}))
        torch.save({k: v for k, v in stock.state_dict().items() if "classifier" not in k}, tmp_path / "w.pth")
        assert torch.equal(first_weights(model.start_from(str(tmp_path / "w.pth"))), first_weights(stock))
    sheet, before = np.dstack([IMAGES[0]] * 3 + [IMAGES[0] // 32]), first_weights(model)
    train(PixelTask(model, [sheet], 2), CPU, steps=1, learning_rate=0.001)
    assert not torch.equal(first_weights(model), before)
    labels = label_page(model, sheet[..., :3], CPU)
    assert labels.shape == (28, 28, 3) and np.isin(labels[..., 2], BLUES).all()
    save_network(tmp_path / "m.safetensors", model, "segmentation")
    assert np.array_equal(
        label_page(load_network(tmp_path / "m.safetensors", CPU), sheet[..., :3], CPU), labels
    )


def test_the_small_networks_have_the_papers_sizes():
    sizes = [
        sum(p.numel() for p in model.parameters()) for model in (Classifier("cnn3", 10), Segmenter("cnn5"))
    ]
    assert sizes == [46_306, 33_608]


def test_the_sliding_window_reaches_every_pixel():
    class ByRed(Segmenter):
        def forward(self, pictures):
            return torch.nn.functional.one_hot(pictures[..., 0].long() % 8, 8).permute(0, 3, 1, 2).float()

    page = np.random.default_rng(0).integers(256, size=(75, 101, 3), dtype=np.uint8)
    assert np.array_equal(label_page(ByRed("cnn5", side=32), page, CPU)[..., 2], BLUES[page[..., 0] % 8])


def test_training_never_goes_on_from_random_weights(tmp_path):
    with pytest.raises(WeightsUnavailable, match=r"gone\.pth"):
        Classifier("resnet18", 2).start_from(str(tmp_path / "gone.pth"), *PLAIN)
    torch.save({"conv1.weight": torch.zeros(64, 3, 7, 7)}, tmp_path / "part.pth")
    with pytest.raises(ValueError, match=r"bn1\.weight is missing"):
        Classifier("resnet18", 2).start_from(str(tmp_path / "part.pth"), *PLAIN)
    with pytest.raises(ValueError, match="at least 75"):
        Classifier("inception_v3", 2, 74)
    with pytest.raises(ValueError, match="needs 32"):
        Classifier("cnn3", 2, 64)


@pytest.mark.parametrize(
    ("network", "side"), [("vit_tiny_patch16_224", 96), ("vit_small_patch14_dinov2", 56)]
)
def test_a_vision_transformer_takes_any_side_with_weights_of_another(network, side, tmp_path):
    stock = timm.create_model(network, img_size=224)
    torch.save(stock.state_dict(), tmp_path / "w.pth")
    model = Classifier(network, 3, side).start_from(str(tmp_path / "w.pth"), *PLAIN)
    stock.set_input_size((side, side))
    pictures = torch.rand(2, 3, side, side)
    with torch.no_grad():
        torch.testing.assert_close(model.body.forward_features(pictures), stock.forward_features(pictures))
        assert model(pictures.permute(0, 2, 3, 1)).shape == (2, 3)


def test_a_file_of_weights_may_lie_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    torch.save({"bias": torch.ones(1)}, tmp_path / "w.pth")
    assert pretrained_state("resnet18", "~/w.pth") == {"bias": 1}


def test_inception_takes_timms_weights_which_lack_the_second_head(tmp_path):
    stock = timm.create_model("inception_v3")
    assert not any("AuxLogits" in name for name in stock.state_dict())
    torch.save(stock.state_dict(), tmp_path / "w.pth")
    model = Classifier("inception_v3", 3).start_from(str(tmp_path / "w.pth"), *PLAIN)
    assert torch.equal(model.body.Mixed_7c.branch_pool.conv.weight, stock.Mixed_7c.branch_pool.conv.weight)


def test_inception_trains_on_small_pictures_without_its_second_head(tmp_path):
    stock = torchvision.models.inception_v3(init_weights=False)
    torch.save(stock.state_dict(), tmp_path / "w.pth")
    model = Classifier("inception_v3", 3, 75).start_from(str(tmp_path / "w.pth"), *PLAIN)
    assert torch.equal(model.body.Mixed_7c.branch_pool.conv.weight, stock.Mixed_7c.branch_pool.conv.weight)
    assert len(model.train().heads(torch.zeros(2, 75, 75, 3))) == 1
    task = ClassTask(model, Pictures(IMAGES, 75, whole=True), np.arange(3), 2, False, 0)
    train(task, CPU, steps=1, learning_rate=1e-6, optimiser="sgd", momentum=0)
    assert not torch.equal(first_weights(model), first_weights(stock))


def test_imagenet_means_torchvisions_weights_for_the_papers_networks():
    for network in ("vgg19_bn", "inception_v3", "resnet152", "densenet121"):
        assert imagenet_hub_name(network) == f"timm/{network}.tv_in1k"
    assert imagenet_hub_name("resnet18") == "timm/resnet18.a1_in1k"
