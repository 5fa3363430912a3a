"""The networks of Studer et al. for layout segmentation, which give each pixel of a colour picture class scores.

Only their encoders can start from pre-trained weights. The input's side must be a multiple of a network's `stride`.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.models.pretrained import load_pretrained

CLASSES = 8  # the combinations of comment, decoration and main text; a pixel with none is background


class SmallCNN(nn.Module):
    """The paper's 5-layer CNN, which joins features at full and at half resolution."""

    stride = 2

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, 24, 3, padding=1)
        self.coarse = nn.Sequential(
            nn.MaxPool2d(2),
            nn.Conv2d(24, 48, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.ConvTranspose2d(48, 24, 3, stride=2, padding=1, output_padding=1),
            nn.LeakyReLU(0.2),
        )
        self.joined = nn.Sequential(
            nn.Conv2d(48, 24, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(24, CLASSES, 3, padding=1),
            nn.Tanh(),
        )

    def forward(self, pictures: Tensor) -> Tensor:
        fine = F.leaky_relu(self.first(pictures), 0.2)
        return self.joined(torch.cat([fine, self.coarse(fine)], 1))


class SegNet(nn.Module):
    """SegNet: a VGG encoder and a decoder that mirrors it, unpooling to the places of the encoder's maxima."""

    stride = 32

    def __init__(self, encoder: str = "vgg19_bn") -> None:
        import timm

        super().__init__()
        if not encoder.startswith("vgg"):
            raise ValueError(f"encoder is {encoder}, but SegNet mirrors a VGG, such as vgg19_bn")
        self.encoder_name = encoder
        vgg: Any = timm.create_model(encoder, mlp_ratio=0.01)  # its large linear layers are not needed
        self.encoder: Any = nn.ModuleDict({"features": vgg.features})
        layers: list[nn.Module] = []
        for layer in reversed(vgg.features):
            if isinstance(layer, nn.MaxPool2d):
                layer.return_indices = True
                layers.append(nn.MaxUnpool2d(2))
            elif isinstance(layer, nn.Conv2d) and layer.in_channels > 3:
                convolution = nn.Conv2d(layer.out_channels, layer.in_channels, 3, padding=1, bias=False)
                nn.init.kaiming_normal_(convolution.weight)
                layers += [convolution, nn.BatchNorm2d(layer.in_channels), nn.ReLU(inplace=True)]
        self.decoder = nn.Sequential(*layers, nn.Conv2d(64, CLASSES, 3, padding=1))

    def forward(self, maps: Tensor) -> Tensor:
        indices = []
        for layer in self.encoder.features:
            if isinstance(layer, nn.MaxPool2d):
                maps, where = layer(maps)
                indices.append(where)
            else:
                maps = layer(maps)
        for layer in self.decoder:
            maps = layer(maps, indices.pop()) if isinstance(layer, nn.MaxUnpool2d) else layer(maps)
        return maps


class DeepLabV3(nn.Module):
    """DeepLabV3: an encoder dilated to a stride of 8, followed by atrous spatial pyramid pooling."""

    stride = 8

    def __init__(self, encoder: str = "resnet18") -> None:
        import timm
        from torchvision.models.segmentation.deeplabv3 import ASPP

        super().__init__()
        self.encoder_name = encoder
        self.encoder: Any = timm.create_model(encoder, num_classes=0, output_stride=8)
        self.head = nn.Sequential(ASPP(self.encoder.num_features, (6, 12, 18)), nn.Conv2d(256, CLASSES, 1))

    def forward(self, pictures: Tensor) -> Tensor:
        scores = self.head(self.encoder.forward_features(pictures))
        return F.interpolate(scores.float(), pictures.shape[2:], mode="bilinear")


SEGMENTERS = {"cnn5": SmallCNN, "segnet": SegNet, "deeplabv3": DeepLabV3}


class Segmenter(nn.Module):
    """Map uint8 crops (N, side, side, 3) to class scores (N, 8, side, side), with one of the `SEGMENTERS`.

    `scale` is the factor by which pages are resized before they are cropped. It is stored with the model.
    """

    def __init__(self, network: str, encoder: str = "", side: int = 256, scale: float = 1.0) -> None:
        super().__init__()
        self.settings = {"network": network, "encoder": encoder, "side": side, "scale": scale}
        self.side, self.scale = side, scale
        self.body: Any = SEGMENTERS[network](*[encoder] if encoder and network != "cnn5" else [])
        if side % self.body.stride:
            raise ValueError(f"side is {side}, but {network} needs a multiple of {self.body.stride}")
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pictures: Tensor) -> Tensor:
        return self.body((pictures / 255).permute(0, 3, 1, 2)).float()

    def start_from(self, weights: str) -> "Segmenter":
        """Load pre-trained weights into the encoder (see `pretrained_state`), unless `weights` is "scratch"."""
        if weights != "scratch":
            if isinstance(self.body, SmallCNN):
                raise ValueError("cnn5 has no pre-trained weights: set weights to scratch")
            load_pretrained(self.body.encoder, self.body.encoder_name, weights)
        return self
