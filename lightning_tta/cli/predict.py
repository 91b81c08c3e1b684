"""The `predict` command."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from tqdm.auto import tqdm

from lightning_tta.classifier import Classifier
from lightning_tta.cli.parser import PROGRAM, Parser, instantiating
from lightning_tta.data import Listing, Task
from lightning_tta.data.folder import OwnImages, find_images
from lightning_tta.errors import log, require
from lightning_tta.evaluation.folder import write_csv
from lightning_tta.evaluation.inputs import stream_inputs
from lightning_tta.evaluation.state import require_state
from lightning_tta.methods import Method

DEFAULT_METHOD = "lightning_tta.Rehearsal"


class _Unlabelled(OwnImages):
    def list_samples(self) -> Listing:
        paths, notes = find_images(self.root)
        return Listing(Task(self.classnames or []), paths, np.zeros(len(paths), int), self.root, notes)


def build_parser() -> Parser:
    parser = Parser(prog=f"{PROGRAM} predict", description="Label a folder of images, given the class names.")
    parser.add_argument("-c", "--config", action="config", help="A file of options, such as one in configs/.")
    parser.add_argument("--images", type=str, required=True, help="The folder of images, searched at any depth.")
    parser.add_argument(
        "--classes", type=list[str] | str, required=True, help="[cat,dog], or a file of one name a line."
    )
    parser.add_argument("--output", type=str, default="predictions.csv", help="The CSV file to write.")
    parser.add_subclass_arguments(Method, "model", default={"class_path": DEFAULT_METHOD})
    parser.add_argument("--state", type=str | None, help="Start from an online method's saved state.")
    parser.add_argument("--save_state", type=str | None, help="A file to save the adapted state in.")
    parser.add_argument("--device", type=str | None, help="By default the GPU, if there is one.")
    parser.add_argument("--seed_everything", type=int, default=0, help="Draws the order in which the images are met.")
    return parser


def main(args: list[str]) -> None:
    parser = build_parser()
    options = parser.parse_command_line(args)
    output = _new_file(options.output)
    # Saving over the state that the run started from is how a user goes on adapting.
    state_file = options.save_state and (Path if options.save_state == options.state else _new_file)(options.save_state)
    images = _Unlabelled(options.images, options.classes)
    for note in images.listing.notes:
        log.warning(note)
    with instantiating():
        method = parser.instantiate(options).model
    classifier = Classifier(method, images.listing.task.classnames, options.device)
    if state_file:
        require_state(method)
    if options.state:
        classifier.load(options.state)

    rows = _classified(classifier, images, options.seed_everything)
    output.parent.mkdir(parents=True, exist_ok=True)
    write_csv(output, {name: [row[name] for row in rows] for name in rows[0]})
    if state_file:
        state_file.parent.mkdir(parents=True, exist_ok=True)
        classifier.save(state_file)
    failed = [row["path"] for row in rows if row["error"]]
    print(f"Labelled {len(rows) - len(failed):,} images with {type(method).__name__}. Saved in {output}")
    require(not failed, f"{len(failed)} images could not be read, such as {failed[:3]}. See `error` in {output}.")


def _classified(classifier: Classifier, images: _Unlabelled, seed: int) -> list[dict[str, Any]]:
    """A row for each image, in file order. The method meets them shuffled, since folders tend to be sorted by class."""
    order = images.stream(classifier.method.recipe.count, seed)
    rows = [
        {"path": path, "class": "", "prediction": "", "confidence": "", "error": ""} for path in images.listing.paths
    ]
    with closing(stream_inputs(classifier.method, images, order)) as samples:
        for row, sample in zip(tqdm(order, "Labelling", disable=None), samples, strict=True):
            if isinstance(sample, Tensor):
                probabilities = classifier.step(sample).numpy()
                best = probabilities.argmax()
                rows[row] |= {
                    "class": classifier.classnames[best],
                    "prediction": best,
                    "confidence": probabilities[best],
                }
            else:
                rows[row]["error"] = str(sample)
    return rows


def _new_file(name: str) -> Path:
    path = Path(name).expanduser()
    require(not path.exists(), f"{path} already exists. Name a new file.")
    return path
