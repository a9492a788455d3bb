"""A codebook and its indices as bytes, with no bit to spare."""

import struct

import numpy as np

_MAGIC = b"uVQ1"
_HEADER = struct.Struct("<4sBIIIQ")  # Magic, bytes a float, k, features, subspaces, rows.


def bits(k: int) -> int:
    """How many bits tell ``k`` codes apart."""
    return (k - 1).bit_length()


def write(prototypes: np.ndarray, indices: np.ndarray) -> bytes:
    """A header, the prototypes (k x features), and the indices (rows x subspaces) bit by bit."""
    header = _HEADER.pack(_MAGIC, prototypes.itemsize, *prototypes.shape, *indices.shape[::-1])
    digits = indices[..., None] >> np.arange(bits(len(prototypes)), dtype=indices.dtype) & 1
    codebook = prototypes.astype(f"<f{prototypes.itemsize}")
    return header + codebook.tobytes() + np.packbits(digits).tobytes()


def read(message: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The prototypes and indices that `write` was given."""
    if len(message) < _HEADER.size or message[:4] != _MAGIC:
        raise ValueError("message has no ujax header. Pass what vq.to_bytes returned.")
    _, size, k, features, subspaces, rows = _HEADER.unpack_from(message)
    offset, count = _HEADER.size + size * k * features, rows * subspaces * bits(k)
    if len(message) != offset + -(-count // 8):
        raise ValueError("message is not as long as its header says. Use another copy.")
    prototypes = np.frombuffer(message, f"<f{size}", k * features, _HEADER.size)
    digits = np.unpackbits(np.frombuffer(message, np.uint8, offset=offset), count=count)
    places = 1 << np.arange(bits(k), dtype=np.min_scalar_type(k - 1))
    return prototypes.reshape(k, features), digits.reshape(rows, subspaces, bits(k)) @ places
