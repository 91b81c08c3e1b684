"""The benchmarks' names, which select banks, templates and published settings."""

CROSS_DATASET = (
    "FGVCAircraft",
    "Caltech101",
    "StanfordCars",
    "DTD",
    "EuroSAT",
    "Flowers102",
    "Food101",
    "OxfordPets",
    "SUN397",
    "UCF101",
)
IMAGENET_SHIFTS = ("ImageNetA", "ImageNetV2", "ImageNetR", "ImageNetSketch")
IMAGENET_FAMILY = ("ImageNet", *IMAGENET_SHIFTS, "ImageNetC")
BENCHMARKS = (*CROSS_DATASET, *IMAGENET_FAMILY, "Digits")
