"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf 2017)."""

import gzip
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ujax.data.storage import fetch

_MNIST = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
_FASHION_MNIST = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}


class Images(NamedTuple):
    """Images as float32 rows of pixels in [0, 1], with int32 classes."""

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def mnist(url: str = "https://ossci-datasets.s3.amazonaws.com/mnist") -> Images:
    """60,000 and 10,000 handwritten digits of 28 by 28 pixels, kept in ``folder() / "mnist"``."""
    return _images(fetch("mnist", url, _MNIST))


def fashion_mnist(
    url: str = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
) -> Images:
    """Ten kinds of clothing in MNIST's format, kept in ``folder() / "fashion-mnist"``."""
    return _images(fetch("fashion-mnist", url, _FASHION_MNIST))


def _images(paths: list[Path]) -> Images:
    return Images(*map(_read_idx, paths))


def _read_idx(path: Path) -> np.ndarray:
    """A gzipped idx file of bytes: a vector is classes, and anything else is images."""
    try:
        content = gzip.decompress(path.read_bytes())
        if content[:3] != b"\x00\x00\x08":
            raise ValueError("not an idx file of bytes")
        rank = content[3]
        shape = np.frombuffer(content, ">u4", count=rank, offset=4)
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error}). Delete it to download it again.") from error
    if rank == 1:
        return values.astype(np.int32)
    return values.reshape(len(values), -1) / np.float32(255)
