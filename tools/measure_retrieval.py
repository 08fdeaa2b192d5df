"""Time the building and searching of retrieval vectors, on random features.

python -m tools.measure_retrieval MINUTES
"""

import resource
import sys
import time

import numpy as np

from rvc_mlx.voice import build_retrieval

FRAMES_PER_MINUTE, CLIP_FRAMES, WIDTH = 3000, 150, 768


def main() -> None:
    random = np.random.default_rng(0)
    count = round(float(sys.argv[1]) * FRAMES_PER_MINUTE / CLIP_FRAMES)
    started = time.process_time()
    built = build_retrieval(random.random((CLIP_FRAMES, WIDTH), np.float32) for _ in range(count))
    assert built is not None
    building = time.process_time() - started
    built.blend(random.random((FRAMES_PER_MINUTE, WIDTH), np.float32), 0.75)
    searching = time.process_time() - started - building
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    print(
        f"{len(built.vectors)} vectors in {len(built.centroids)} lists: built in {building:.1f} CPU s; "
        f"a minute of audio searched in {searching:.2f} CPU s; peak memory {peak_mb:.0f} MB"
    )


if __name__ == "__main__":
    main()
