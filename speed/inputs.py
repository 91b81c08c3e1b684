"""What is timed: images, class lists and backbones."""

import json
import shutil
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image

from lightning_tta.data.folder import find_images
from lightning_tta.prompts.bank import SHIPPED, read_bank


@dataclass
class Inputs:
    folder: Path
    full: bool
    device: str
    photos: Path | None
    random_weights: bool

    def size(self, quick: int, full: int) -> int:
        return full if self.full else quick

    def images(self, count: int) -> list[Path]:
        """Distinct JPEG files: copies of the given photos, or generated ones of ImageNet's usual size."""
        files = [self.folder / f"images/{number:06}.jpg" for number in range(count)]
        files[0].parent.mkdir(exist_ok=True)
        sources = [self.photos / path for path in find_images(self.photos)[0]] if self.photos else self._generated()
        for file, source in zip(files, cycle(sources)):
            if not file.exists():
                shutil.copyfile(source, file)
                with file.open("ab") as stream:
                    stream.write(file.name.encode())  # after the image's end, so that the store sees another file
        return files

    def _generated(self) -> list[Path]:
        files = [self.folder / f"generated{number}.jpg" for number in range(self.size(16, 256))]
        for number, file in enumerate(files):
            if not file.exists():
                random = np.random.RandomState(number)
                shapes = Image.fromarray(random.randint(0, 256, (6, 8, 3), dtype=np.uint8)).resize((500, 375))
                grainy = np.asarray(shapes) + random.normal(0, 12, (375, 500, 1))
                Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file, quality=92)
        return files

    def table(self, count: int, bank: str) -> tuple[Path, Path]:
        """A table of `count` images with arbitrary labels, and the file of that bank's class names."""
        table, names = self.folder / f"{count}.csv", self.folder / f"{bank}.json"
        table.write_text("path,label\n" + "".join(f"images/{file.name},0\n" for file in self.images(count)))
        names.write_text(json.dumps(read_bank(SHIPPED / f"{bank}.json").classnames))
        return table, names

    def backbone(self, name: str) -> str:
        if not self.random_weights:
            return name
        folder = self.folder / name
        if not folder.exists():
            folder.mkdir()
            config = {"model_cfg": open_clip.get_model_config(f"{name}-quickgelu")}
            (folder / "open_clip_config.json").write_text(json.dumps(config))
            model = open_clip.CLIP(**config["model_cfg"], init_logit_scale=np.log(100))
            torch.save(model.state_dict(), folder / "open_clip_pytorch_model.bin")
        return f"local-dir:{folder}"
