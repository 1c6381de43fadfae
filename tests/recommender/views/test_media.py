"""Byte ranges and stalled streams, over real sockets."""

import os
import resource
import socket
import sys
import threading
from contextlib import ExitStack, suppress

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recommender.views.media import parse_range
from tests.support.films import SAMPLE_TRAILER, make_clean_film
from tests.support.installation import Installation, ProcessGroup, create_temporary_postgresql, wait_until

TRAILER_BYTES = 40_000_000
TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A client of a running `serve`, with the path and content of a trailer larger than any buffer."""
    root = tmp_path_factory.mktemp("media")
    padding_bytes = TRAILER_BYTES - SAMPLE_TRAILER.stat().st_size
    content = (
        SAMPLE_TRAILER.read_bytes() + padding_bytes.to_bytes(4) + b"free" + os.urandom(padding_bytes - 8)
    )
    (make_clean_film(root / "library") / "trailer.mp4").write_bytes(content)
    with create_temporary_postgresql(os.environ["DATABASE_URL"]) as database_url, ExitStack() as stack:
        install = Installation(root / "data", database_url)
        install.run_checked("import_library", root / "library")
        install.run_checked("reindex")
        address, _ = stack.enter_context(install.serve_site("--no-workers"))
        client = stack.enter_context(httpx2.Client(base_url=address, timeout=TIMEOUT_SECONDS))
        ((source_id,),) = install.execute_sql(
            "SELECT id FROM recommender_source WHERE source_type = 'trailer'"
        )
        client.trailer_path, client.trailer_content = f"/trailers/{source_id}", content
        yield client


@pytest.mark.parametrize(
    ("header", "start", "stop"),
    [
        ("bytes=0-0", 0, 1),
        ("bytes=0-1", 0, 2),
        ("BYTES=4-7", 4, 8),
        ("bytes=0-", 0, TRAILER_BYTES),
        ("bytes=1000-2999999", 1000, 3_000_000),
        ("bytes=-1", TRAILER_BYTES - 1, TRAILER_BYTES),
        ("bytes=-99999999999", 0, TRAILER_BYTES),
        (f"bytes={TRAILER_BYTES - 1}-", TRAILER_BYTES - 1, TRAILER_BYTES),
        (f"bytes={TRAILER_BYTES - 5}-99999999999999999999", TRAILER_BYTES - 5, TRAILER_BYTES),
    ],
)
def test_a_range_returns_exactly_its_bytes(site, header, start, stop):
    response = site.get(site.trailer_path, headers={"Range": header})
    assert response.status_code == 206
    assert response.headers["Content-Range"] == f"bytes {start}-{stop - 1}/{TRAILER_BYTES}"
    assert response.content == site.trailer_content[start:stop]


@pytest.mark.parametrize("header", [f"bytes={TRAILER_BYTES}-", "bytes=99999999998-99999999999", "bytes=-0"])
def test_an_unsatisfiable_range_returns_416_with_the_size(site, header):
    response = site.get(site.trailer_path, headers={"Range": header})
    assert (response.status_code, response.headers["Content-Range"]) == (416, f"bytes */{TRAILER_BYTES}")


@pytest.mark.parametrize("header", ["bytes=7-4", "bytes=-", "bytes=0-1,5-6", "frames=0-1", "bytes=a-b"])
def test_an_invalid_or_unsupported_range_is_ignored(site, header):
    response = site.get(site.trailer_path, headers={"Range": header})
    assert (response.status_code, response.content == site.trailer_content) == (200, True)


def test_head_returns_the_headers_of_the_whole_file(site):
    response = site.head(site.trailer_path, headers={"Range": "bytes=0-0"})
    assert (response.status_code, response.headers["Content-Length"]) == (200, str(TRAILER_BYTES))
    assert (response.headers["Accept-Ranges"], response.headers["Content-Type"]) == ("bytes", "video/mp4")
    assert "Content-Disposition" not in response.headers
    # A body after the HEAD response would corrupt the next response on this connection.
    assert site.get("/health/").text == "ok\n"


def test_conditional_requests_compare_the_validators(site):
    validators = site.head(site.trailer_path).headers
    etag = validators["ETag"]
    for name, value, expected_status in [
        ("If-Range", etag, 206),
        ("If-Range", validators["Last-Modified"], 206),
        ("If-Range", f"W/{etag}", 200),
        ("If-Range", '"stale"', 200),
        ("If-Range", "Sat, 01 Jan 2000 00:00:00 GMT", 200),
        ("If-None-Match", etag, 304),
        ("If-Match", '"stale"', 412),
    ]:
        response = site.get(site.trailer_path, headers={"Range": "bytes=0-0", name: value})
        assert response.status_code == expected_status, (name, value)


def test_a_static_file_ignores_a_one_byte_range(site):
    response = site.get("/static/site.css", headers={"Range": "bytes=0-0"})
    assert (response.status_code, response.content) == (200, site.get("/static/site.css").content)


@pytest.mark.parametrize(("stream_count", "pipelined_count"), [(500, 1), (10, 2)])
def test_pages_answer_while_streams_are_stalled(site, stream_count, pipelined_count):
    address = site.base_url.host, site.base_url.port
    request = f"GET {site.trailer_path} HTTP/1.1\r\nHost: localhost\r\nRange: bytes=1-\r\n\r\n".encode()
    with ExitStack() as stack:
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, 1024), hard_limit))
        for _ in range(stream_count):
            stream = stack.enter_context(socket.create_connection(address, TIMEOUT_SECONDS))
            stream.sendall(request * pipelined_count)
            assert stream.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 206"
        assert "Meadow" in httpx2.get(site.base_url, timeout=TIMEOUT_SECONDS).text
        with stream.makefile("rb") as resumed:
            while resumed.readline() != b"\r\n":
                pass
            assert resumed.read(TRAILER_BYTES - 1) == site.trailer_content[1:]


SLOW_DISK_SERVER = """
import io, sys, time, django
django.setup()
from recommender.management.server import create_server

class SlowFile(io.FileIO):
    def read(self, size):
        time.sleep(0.005)
        return super().read(min(size, 16384))

def application(environ, start_response):
    start_response("200 OK", [])
    if environ["PATH_INFO"] == "/file":
        return environ["wsgi.file_wrapper"](SlowFile(sys.argv[1]))
    return [b"page"]

server = create_server(application, "127.0.0.1", 0)
print(server.effective_port, flush=True)
server.run()
"""


def test_pages_answer_while_fast_clients_read_from_a_slow_disk(tmp_path):
    (tmp_path / "video").touch()
    os.truncate(tmp_path / "video", 10**9)
    with ProcessGroup([sys.executable, "-c", SLOW_DISK_SERVER, tmp_path / "video"], os.environ) as server:
        port = int(wait_until(lambda: server.log))
        for _ in range(4):
            stream = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
            stream.sendall(b"GET /file HTTP/1.0\r\n\r\n")
            assert stream.recv(12, socket.MSG_WAITALL) == b"HTTP/1.0 200"
            threading.Thread(target=drain_socket, args=(stream,), daemon=True).start()
        assert httpx2.get(f"http://127.0.0.1:{port}", timeout=TIMEOUT_SECONDS).text == "page"


def drain_socket(stream):
    with stream, suppress(OSError):
        while stream.recv(1 << 20):
            pass


@settings(derandomize=True)
@given(st.integers(0, 40), st.integers(0, 40), st.integers(0, 30))
def test_parse_range_agrees_with_slicing(first, length, size):
    offsets = list(range(size))
    assert list(parse_range(f"bytes={first}-{first + length}", size)) == offsets[first : first + length + 1]
    assert list(parse_range(f"bytes={first}-", size)) == offsets[first:]
    assert list(parse_range(f"bytes=-{length + 1}", size)) == offsets[-length - 1 :]
