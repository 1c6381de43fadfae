"""Model downloads, with the real hub client against a hub on loopback."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from classifiers.core import model_store
from classifiers.core.errors import ModelUnavailableError
from classifiers.core.model_store import CONFIG_AND_WEIGHTS, download_model, load_checksums
from classifiers.dialogue.versions import WHISPER_SIZES
from classifiers.dialogue.whisper import COPIED_FILES, MODEL_FILES
from classifiers.vision.encoder import DEFAULT_ENCODER

MODEL = "studio/model"
FILENAME = "en/weights.bin"
REVISION = "a" * 40
WEIGHTS = b"weights"
WRONG_WEIGHTS = b"WEIGHTS"
CHECKSUM = hashlib.sha256(WEIGHTS).hexdigest()


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.request_count += 1
        self.send_response(self.server.status)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", f'"{CHECKSUM}"')
        self.send_header("Content-Length", str(len(WEIGHTS)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.bodies.pop(0) if FILENAME in self.path else b"{}     ")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub that answers each download with the next of its `bodies`, and an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.bodies = [WEIGHTS]
        server.status = 200
        server.request_count = 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        record = {"revision": REVISION, "sha256": {FILENAME: CHECKSUM}}
        monkeypatch.setattr(model_store, "load_checksums", lambda: {MODEL: record})
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def download_weights(name=MODEL):
    return download_model(name, [FILENAME]) / FILENAME


def test_a_warm_cache_needs_no_request(hub):
    download_weights()
    hub.request_count = 0
    assert (download_weights().read_bytes(), hub.request_count) == (WEIGHTS, 0)


def test_a_corrupt_download_or_cache_is_downloaded_again(hub):
    hub.bodies = [WRONG_WEIGHTS, WEIGHTS, WEIGHTS]
    assert download_weights().read_bytes() == WEIGHTS
    download_weights().write_bytes(b"")
    assert (download_weights().read_bytes(), hub.bodies) == (WEIGHTS, [])


def test_a_persistent_mismatch_is_refused_until_the_hub_is_fixed(hub):
    hub.bodies = [WRONG_WEIGHTS, WRONG_WEIGHTS, WEIGHTS]
    with pytest.raises(
        ModelUnavailableError, match=f"{FILENAME} of {MODEL} has SHA-256 .* {CHECKSUM} is expected"
    ):
        download_weights()
    assert download_weights().read_bytes() == WEIGHTS


def test_a_corrupt_cache_is_refused_offline(hub, monkeypatch):
    download_weights().write_bytes(WRONG_WEIGHTS)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelUnavailableError, match=r"wrong SHA-256.*HF_ENDPOINT"):
        download_weights()


def test_an_unknown_model_is_named_in_the_error(hub):
    hub.status = 404
    with pytest.raises(
        ModelUnavailableError, match=r"studio/typo could not be fetched.*Check the model's name"
    ):
        download_weights("studio/typo")


def test_a_users_own_hub_id_or_directory_needs_no_checksum(hub, tmp_path):
    hub.bodies = [WRONG_WEIGHTS]
    assert download_weights("user/own").read_bytes() == WRONG_WEIGHTS
    assert download_model(str(tmp_path)) == tmp_path


def test_a_huge_timeout_does_not_overflow(hub, tmp_path):
    timeouts = dict.fromkeys(("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"), "1500000000")
    locations = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
    code = (
        f"from classifiers.core.model_store import download_model; download_model('user/own', [{FILENAME!r}])"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | timeouts | locations, check=True)
    assert [path.read_bytes() for path in tmp_path.rglob("weights.bin")] == [WEIGHTS]


def test_the_encoder_and_every_whisper_size_have_checksums():
    checksums = load_checksums()
    assert checksums[DEFAULT_ENCODER]["sha256"].keys() >= set(CONFIG_AND_WEIGHTS)
    for size in WHISPER_SIZES:
        assert checksums[f"openai/whisper-{size}"]["sha256"].keys() == {*MODEL_FILES, *COPIED_FILES}
