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

CORRUPTIONS = (
    "gaussian_noise",
    "shot_noise",
    "impulse_noise",
    "defocus_blur",
    "glass_blur",
    "motion_blur",
    "zoom_blur",
    "snow",
    "frost",
    "fog",
    "brightness",
    "contrast",
    "elastic_transform",
    "pixelate",
    "jpeg_compression",
)

# The papers' suites, each member as a config's `data` section.
GROUPS: dict[str, tuple[dict, ...]] = {
    "cross_dataset": tuple({"class_path": name, "init_args": {}} for name in CROSS_DATASET),
    "imagenet_shifts": tuple({"class_path": name, "init_args": {}} for name in IMAGENET_SHIFTS),
    "corruptions": tuple(
        {"class_path": "ImageNetC", "init_args": {"corruption": name, "severity": 5}} for name in CORRUPTIONS
    ),
}
