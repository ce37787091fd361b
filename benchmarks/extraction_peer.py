"""The publishers' side, run by its own Python.

`-m benchmarks.extraction_peer BACKBONE IMAGES OUTPUT.npy BATCH ...` goes from a folder of JPEGs to
the same regions as `extract`, with transformers' DINOv2 and DETR or timm's VGG-16. Each call takes
the next batch size.
"""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from torchvision import transforms

from benchmarks.worker import serve

Network = Callable[[torch.Tensor], torch.Tensor]


def _dinov2(name: str) -> Network:
    model = transformers.AutoModel.from_pretrained(f"facebook/{name}").eval()

    def regions(pixels: torch.Tensor) -> torch.Tensor:
        patches = model(pixels).last_hidden_state[:, 1:].mT.unflatten(2, (18, 18))
        return torch.nn.functional.avg_pool2d(patches, 3)

    return regions


def _vgg16(name: str) -> Network:
    model = timm.create_model("vgg16.tv_in1k", pretrained=True).eval()
    layout = torch.channels_last  # faster on a CPU than timm's default
    model.features.to(memory_format=layout)

    def regions(pixels: torch.Tensor) -> torch.Tensor:
        pool5 = model.forward_features(pixels.contiguous(memory_format=layout))
        return model.pre_logits(pool5.contiguous()) if name == "vgg16-fc7" else pool5

    return regions


def _serve_detr(paths: list[Path], output: str) -> None:
    """Takes one photo at a time, since padding a batch would change the publisher's boxes."""
    repository = "facebook/detr-resnet-50"
    processor = transformers.DetrImageProcessorPil.from_pretrained(repository)
    model = transformers.DetrForObjectDetection.from_pretrained(repository).eval()
    model.to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def work() -> int:
        rows = np.zeros((len(paths), model.config.num_queries, model.config.d_model + 5))
        for row, path in zip(rows, paths, strict=True):
            photo = Image.open(path).convert("RGB")
            result = model(**processor(photo, return_tensors="pt"))
            [found] = processor.post_process_object_detection(result, -1, [photo.size[::-1]])
            corners = found["boxes"].clamp(min=0).minimum(torch.tensor(photo.size * 2))
            parts = result.last_hidden_state[0], corners, found["labels"][:, None]
            kept = found["scores"].argsort(descending=True)[: (found["scores"] > 0.5).sum()]
            row[: len(kept)] = torch.cat(parts, dim=1)[kept]
        np.save(output, rows)
        return len(paths)

    serve(work)


def main() -> None:
    name, folder, output, *batch_sizes = sys.argv[1:]
    paths, sizes = sorted(Path(folder).glob("*.jpg")), itertools.cycle(map(int, batch_sizes))
    if name.startswith("detr"):
        _serve_detr(paths, output)
        return
    if name.startswith("dinov2"):
        network, resize = _dinov2(name), transforms.Resize((252, 252), Image.Resampling.BICUBIC)
    else:
        network, resize = _vgg16(name), transforms.Resize((224, 224))
    normalise = transforms.Normalize(
        timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    )
    prepare = transforms.Compose([resize, transforms.ToTensor(), normalise])

    @torch.inference_mode()
    def work() -> int:
        features, size = [], next(sizes)
        for first in range(0, len(paths), size):
            photos = [Image.open(path).convert("RGB") for path in paths[first : first + size]]
            features.append(network(torch.stack([prepare(photo) for photo in photos])))
        np.save(output, torch.cat(features).flatten(2).mT.numpy())
        return len(paths)

    serve(work)


if __name__ == "__main__":
    main()
