"""Opens images, wherever a table or a caller keeps them."""

import base64
import io
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from router_heads.errors import InputError
from router_heads.storage.digests import digest
from router_heads.storage.documents import require_file

MAX_IMAGE_BYTES = 256 << 20
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")  # not those that start other programs, such as EPS
_BASE64 = re.compile(r"(?:data:image/[\w.+-]+;base64,|(?=/9j/|iVBOR|R0lGOD|UklGR))([A-Za-z0-9+/=\s]{40,})")


def _bytes_or_path(source: Any, root: Path) -> bytes | Path:
    """Return the bytes of an inline image, which may be base64, or else the image's path beneath `root`."""
    if isinstance(source, bytes | io.BytesIO):
        return source if isinstance(source, bytes) else source.getvalue()
    inline = _BASE64.fullmatch(source) if isinstance(source, str) else None
    if inline:
        return base64.b64decode(inline[1])
    path = root / source
    return path if path.exists() else root / str(source).replace("\\", "/")  # a table written on Windows


def image_bytes(source: Any, root: Path) -> bytes:
    """Return the content of an image's file, or of an inline image."""
    bytes_or_path = _bytes_or_path(source, root)
    if isinstance(bytes_or_path, bytes):
        return bytes_or_path
    require_file(bytes_or_path, MAX_IMAGE_BYTES)
    return bytes_or_path.read_bytes()


def where_kept(source: Any, root: Path) -> bytes | str:
    """Return an image's path, relative if it lies beneath the working directory, or the bytes of an inline one."""
    if isinstance(source, Image.Image):
        content = io.BytesIO()
        open_image(source).save(content, "PNG")
        return content.getvalue()
    bytes_or_path = _bytes_or_path(source, root)
    if isinstance(bytes_or_path, bytes):
        return bytes_or_path
    path = bytes_or_path.resolve()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def open_image(source: Any, root: Path = Path()) -> Image.Image:
    """Return an upright RGB image, white where it is transparent, from a path, bytes, base64, an array or PIL's."""
    try:
        if isinstance(source, np.ndarray):
            source = Image.fromarray(source)
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = (
                source
                if isinstance(source, Image.Image)
                else Image.open(io.BytesIO(image_bytes(source, root)), formats=_FORMATS)
            )
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):  # 16-bit grey, which `convert` would clip and not scale
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except InputError:
        raise
    except Exception as error:  # Pillow raises many kinds for a broken file
        cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else str(error)[:150]
        raise InputError(f"The image {str(source)[:80]!r} cannot be read: {cause}.") from None


def image_key(image: Image.Image) -> str:
    """Return a key that is equal for equal pixels, whatever the file is called."""
    return digest([image.size, digest(image.tobytes())])
