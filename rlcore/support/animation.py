"""Frames to a GIF or MP4 file."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.protocol import Array, FilePath
from rlcore.support.extras import needs
from rlcore.support.writing import replacing

_FASTEST_GIF = 20  # milliseconds a frame; viewers slow a faster one down to 100


@contextmanager
def animation(path: FilePath, fps: float, scale: float = 1.0) -> Iterator[Callable[[Array], None]]:
    """Yield a function that adds an RGB frame. The file is replaced only if all goes well."""
    if (kind := Path(path).suffix.lower()) not in (".gif", ".mp4"):
        raise ValueError(f"path must end in .gif or .mp4, not {os.fspath(path)!r}")
    with needs("plot"):
        import imageio.v2 as imageio
        from PIL import Image

    def resized(frame: Array) -> Any:
        pixels = np.asarray(frame)
        if pixels.dtype.kind == "f" and ((pixels >= 0) & (pixels <= 1)).all():
            pixels = (pixels * 255).round().astype(np.uint8)
        if pixels.dtype.kind not in "iu" or pixels.ndim < 2:
            raise ValueError("render must return pixels from 0 to 255, or floats from 0 to 1")
        image = Image.fromarray(pixels.astype(np.uint8)).convert("RGB")
        # Video codecs need even sizes.
        width, height = (2 * max(1, round(side * scale / 2)) for side in image.size)
        return (
            image
            if scale == 1 and kind == ".gif"
            else image.resize((width, height), Image.Resampling.BOX)
        )

    with replacing(path) as partial:
        if kind == ".mp4":
            with imageio.get_writer(partial, fps=fps, macro_block_size=2) as video:
                yield lambda frame: video.append_data(np.asarray(resized(frame)))
        else:
            images: list[Any] = []
            yield lambda frame: images.append(
                resized(frame).quantize(method=Image.Quantize.FASTOCTREE)
            )
            duration = max(_FASTEST_GIF, 1000 / fps)
            images[0].save(
                partial, save_all=True, append_images=images[1:], duration=duration, loop=0
            )
