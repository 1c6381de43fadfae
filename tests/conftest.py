"""Isolate the tests from the user's data directory, database and broker, and avoid repeated work."""

import atexit
import gc
import hashlib
import os
import shutil
import tempfile
import threading

import django
import pytest
from cachetools import LRUCache

_data_dir = tempfile.mkdtemp(prefix="matinee-tests-")
atexit.register(shutil.rmtree, _data_dir, ignore_errors=True)

os.environ["DJANGO_SETTINGS_MODULE"] = "recommender.settings"
os.environ["MATINEE_DATA_DIR"] = _data_dir
os.environ["DATABASE_URL"] = os.environ.get("MATINEE_TEST_DATABASE_URL", "")
os.environ["CELERY_BROKER_URL"] = os.environ.get("MATINEE_TEST_BROKER_URL", "")
os.environ["MATINEE_PLEX_TV_URL"] = ""  # Invalid, so that only a stand-in can be contacted.
os.environ["MATINEE_WHISPER"] = "tiny"
# The tests start hundreds of processes, and each would otherwise compile every module that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The test processes already use every core, and the idle threads of a contended pool spin.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

django.setup()

_outputs_by_input = LRUCache(256 * 2**20, lambda outputs: sum(output.nbytes for output in outputs))
_outputs_lock = threading.Lock()


@pytest.fixture(scope="module", autouse=True)
def freeze_imported_modules():
    """Exclude the modules from garbage collection, which every reload of the catalogue triggers."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # Otherwise torch's extensions report their uncollected objects as leaks at exit.


@pytest.fixture(scope="module")
def cache_inference():
    """Run each ONNX model once for each input. Not for a test that compares two runs of a model."""
    from onnxruntime import InferenceSession

    run_session = InferenceSession.run

    def run_or_reuse(session, output_names, inputs):
        key = (
            session,
            *(output_names or ()),
            *(
                (name, array.shape, hashlib.sha256(array.tobytes()).digest())
                for name, array in inputs.items()
            ),
        )
        with _outputs_lock:
            outputs = _outputs_by_input.get(key)
        if outputs is None:
            outputs = run_session(session, output_names, inputs)
            with _outputs_lock:
                _outputs_by_input[key] = outputs
        return [output.copy() for output in outputs]

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(InferenceSession, "run", run_or_reuse)
        yield
