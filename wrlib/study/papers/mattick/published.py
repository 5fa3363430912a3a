"""The figures that the text of Mattick et al. (2024) gives, on Historical-WI. Our copy of it lacks the tables."""

# aggregator -> Top-1 in percent, which the paper calls precision
TOP1 = {
    "transformer": "about 83",
    "netvlad": "nearly 20 under the state of the art",
    "netrvlad": "87.6 to 88.5",
}
VICREG_LEAD = {"netvlad": "about 8 / 4", "transformer": "less"}  # in Top-1 / mAP
# What the text says of tables 2 to 4, by their number and loss.
ABLATIONS = {
    (2, "triplet"): "Triplet is the most stable loss, and loses very little.",
    (3, "vicreg"): "Every change loses. One layer comes closer to three than two do, and erosion harms most.",
    (4, "infonce"): "Much as with VICReg: dilation loses the least, and erosion the most.",
}
FIGURES = {
    "netvlad": 2,
    "transformer": 4,
}  # the number of each one's scaling curve for Top-1; that for mAP follows
# parameter -> its value in the paper's text
PARAMETERS = {
    "patches": "about 2,000",
    "test_patches": "about 2,000",
    "features": "64",
    "clusters": "100",
    "layers": "3",
}
