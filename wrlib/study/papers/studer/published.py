"""The figures of Studer et al. (2019), tables II to IV, in percent."""

DEEP = ["vgg19_bn", "inception_v3", "resnet152", "densenet121"]
LOSERS = {"characters": "densenet121", "writers": "resnet152"}  # task -> the one that pre-training harms
SEGMENTERS = ["segnet", "deeplabv3"]

# data set -> network -> (from scratch, pre-trained); the small networks have no pre-trained weights
FIGURES: dict[str, dict[str, tuple[float, ...]]] = {
    "kmnist": {
        "cnn3": (92.98,),
        "vgg19_bn": (98.17, 98.35),
        "inception_v3": (97.82, 98.51),
        "resnet152": (97.27, 98.69),
        "densenet121": (98.64, 98.56),
    },
    "clamm-script": {
        "cnn3": (12.4,),
        "vgg19_bn": (42.5, 52.1),
        "inception_v3": (46.5, 55.5),
        "resnet152": (39.1, 49.3),
        "densenet121": (47.3, 50.9),
    },
    "clamm-date": {
        "cnn3": (11.7,),
        "vgg19_bn": (24.0, 36.1),
        "inception_v3": (24.8, 35.4),
        "resnet152": (20.6, 37.9),
        "densenet121": (30.7, 36.4),
    },
    "hisdb-cb55": {"cnn5": (55.7,), "segnet": (86.9, 72.9), "deeplabv3": (92.9, 91.4)},
    "hisdb-cs18": {"cnn5": (56.8,), "segnet": (73.0, 75.3), "deeplabv3": (69.8, 73.1)},
    "hisdb-cs863": {"cnn5": (45.6,), "segnet": (81.6, 61.9), "deeplabv3": (85.5, 86.7)},
    "historical-wi-colour": {
        "cnn3": (11.4,),
        "vgg19_bn": (14.6, 24.0),
        "inception_v3": (9.1, 26.1),
        "resnet152": (24.7, 22.1),
        "densenet121": (27.2, 34.6),
    },
}
# data set -> its task and its name, as in table I
TITLES = {
    "kmnist": ("characters", "KMNIST"),
    "clamm-script": ("script", "CLaMM scripts"),
    "clamm-date": ("date", "CLaMM dates"),
    "hisdb-cb55": ("segmentation", "DIVA-HisDB CB55"),
    "hisdb-cs18": ("segmentation", "DIVA-HisDB CSG18"),
    "hisdb-cs863": ("segmentation", "DIVA-HisDB CSG863"),
    "historical-wi-colour": ("writers", "Historical-WI"),
}
# For the tasks that have just one.
PAPERS_DATA = {task: data for data, (task, _) in TITLES.items() if task != "segmentation"}
# Only KMNIST was run several times: five.
DEVIATIONS = {
    "cnn3": (0.22,),
    "vgg19_bn": (0.18, 0.15),
    "inception_v3": (0.11, 0.11),
    "resnet152": (0.26, 0.10),
    "densenet121": (0.06, 0.06),
}


def published_cells(data: str, network: str) -> list[str]:
    """From scratch, pre-trained, and their difference."""
    figures = FIGURES[data][network]
    if data == "kmnist":
        cells = [f"{mean:.2f} ± {sd:.2f}" for mean, sd in zip(figures, DEVIATIONS[network], strict=True)]
    else:
        cells = [f"{mean:.1f}" for mean in figures]
    if len(figures) == 1:
        return [*cells, "", ""]
    return [*cells, f"{figures[1] - figures[0]:+.{2 if data == 'kmnist' else 1}f}".replace("-", "−")]
