import functools
import gzip
import hashlib
import http.server
import sys
import threading

import numpy as np
import pytest

from ujax import data
from ujax.data import images

PIXELS = np.arange(3 * 2 * 2, dtype=np.uint8).reshape(3, 2, 2) * 23
LABELS = np.array([7, 0, 9], np.uint8)


def idx(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return gzip.compress(header + array.tobytes(), mtime=0)


FILES = dict(zip(images._MNIST, map(idx, [PIXELS, LABELS, PIXELS[:1], LABELS[:1]]), strict=True))


def write(folder):
    folder.mkdir(parents=True)
    for name, content in FILES.items():
        (folder / name).write_bytes(content)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    checksums = {name: f"md5:{hashlib.md5(content).hexdigest()}" for name, content in FILES.items()}
    monkeypatch.setattr(images, "_MNIST", checksums)
    monkeypatch.setenv("UJAX_DATA", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "home"


@pytest.fixture
def server(tmp_path):
    write(tmp_path / "served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def stop(server):
    server.shutdown()
    server.server_close()


def test_downloads_once_and_reads_the_right_values(server, home):
    data.mnist(server.url)
    stop(server)
    mnist = data.mnist(server.url)
    assert sorted(path.name for path in (home / "mnist").iterdir()) == sorted(FILES)
    assert mnist.x_train.dtype == np.float32 and mnist.x_test.shape == (1, 4)
    np.testing.assert_allclose(mnist.x_train, PIXELS.reshape(3, 4) / 255, rtol=1e-6)
    assert mnist.y_train.tolist() == [7, 0, 9] and mnist.y_test.tolist() == [7]


def test_a_download_with_the_wrong_checksum_is_not_kept(server, home):
    with pytest.raises(FileNotFoundError, match="MD5"):
        data.fashion_mnist(server.url)
    assert list((home / "fashion-mnist").iterdir()) == []


def test_offline_the_error_says_which_files_go_where(server, home):
    stop(server)
    write(home / "mnist")
    (home / "mnist" / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(FileNotFoundError) as error:
        data.mnist(server.url)
    message = str(error.value)
    assert str(home / "mnist") in message and "UJAX_DATA" in message
    assert "t10k-labels" in message and "train-images" not in message


def test_only_downloads_need_pooch(server, home, monkeypatch):
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(FileNotFoundError, match=r"needs pooch.*'data' extra"):
        data.fashion_mnist(server.url)
    write(home / "fashion-mnist")
    assert data.fashion_mnist(server.url).y_train.tolist() == [7, 0, 9]


@pytest.mark.parametrize(
    "content",
    [idx(PIXELS)[:-9], b"<html>", gzip.compress(b"text"), b""],
    ids=["cut short", "not gzip", "not idx", "empty"],
)
def test_a_damaged_file_is_named(server, home, content):
    write(home / "mnist")
    (home / "mnist" / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(ValueError, match=r"train-images.*damaged"):
        data.mnist(server.url)
