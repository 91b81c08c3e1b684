"""Prompt templates. `{}` stands for the class name."""

from open_clip.zero_shot_metadata import OPENAI_IMAGENET_TEMPLATES, SIMPLE_IMAGENET_TEMPLATES

from lightning_tta.data.classnames import readable

PHOTO = ["a photo of a {}."]
ENSEMBLE = [template("{}") for template in OPENAI_IMAGENET_TEMPLATES]
SEVEN = [template("{}") for template in SIMPLE_IMAGENET_TEMPLATES]

# TDA's choice for each benchmark, which most later work follows.
DATASET = {
    **dict.fromkeys(
        ["ImageNet", "ImageNetA", "ImageNetV2", "ImageNetC", "Caltech101", "StanfordCars", "SUN397"], SEVEN
    ),
    **dict.fromkeys(["ImageNetR", "ImageNetSketch"], ENSEMBLE),
    "FGVCAircraft": ["a photo of a {}, a type of aircraft."],
    "DTD": ["{} texture."],
    "EuroSAT": ["a centered satellite photo of {}."],
    "Flowers102": ["a photo of a {}, a type of flower."],
    "Food101": ["a photo of {}, a type of food."],
    "OxfordPets": ["a photo of a {}, a type of pet."],
    "UCF101": ["a photo of a person doing {}."],
    "Digits": ["a photo of the handwritten digit {}."],
}

# They stand in for a bank where the classes have none.
GENERIC_ATTRIBUTES = [
    "a photo of a {}, showing its overall shape.",
    "a photo of a {}, with its most distinctive feature in view.",
    "a photo of a {} in its typical colors.",
    "a close-up photo of the surface texture of a {}.",
    "a photo showing the structure of a {}.",
    "a photo of the patterns and markings of a {}.",
    "a photo of a {} seen from the front.",
    "a photo of the parts that make up a {}.",
    "a photo of a {} in its usual setting.",
    "a photo of a {} from a typical viewpoint.",
    "a photo of a {} seen from the side.",
    "a photo showing the size and proportions of a {}.",
    "a sharp photo of the fine details of a {}.",
    "a photo showing the outline of a {}.",
    "a photo of a {} among the things that often surround it.",
]


def fill(templates: list[str], classnames: list[str]) -> list[list[str]]:
    """Each class's sentences. Any other braces, in a name or a template, stay text."""
    return [[template.replace("{}", readable(name)) for template in templates] for name in classnames]
