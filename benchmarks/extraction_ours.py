"""Our side: `-m benchmarks.extraction_ours BACKBONE IMAGES OUTPUT.h5 BATCH ...`.

Each call goes from the JPEGs to the finished file, with the next batch size.
"""

import itertools
import sys
from pathlib import Path

from benchmarks.worker import serve
from hast_jax.core import runtime
from hast_jax.extraction.backbones import Extractor
from hast_jax.extraction.output import PartialOutput
from hast_jax.extraction.photos import open_photos
from hast_jax.extraction.pipeline import extract


def main() -> None:
    name, folder, output, *batch_sizes = sys.argv[1:]
    runtime.configure()
    extractor, sizes = Extractor(name), itertools.cycle(map(int, batch_sizes))

    def work() -> int:
        Path(output).unlink(missing_ok=True)
        with open_photos([Path(folder)]) as photos, PartialOutput(Path(output), {}) as partial:
            extract(photos, extractor, partial, next(sizes))
        return len(photos)

    serve(work)


if __name__ == "__main__":
    main()
