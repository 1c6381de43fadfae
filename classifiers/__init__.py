"""Models that screen and rank films. They take plain values, and import neither Django nor Celery."""

import os

# Disable the telemetry of ONNX Runtime and the hub client. Both read these variables on import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# poll() takes its timeout in milliseconds as a C int, so the hub's HTTP client raises OverflowError above
# 24 days. The client reads these variables on import.
MAX_HUB_TIMEOUT_SECONDS = 24 * 60 * 60
for _variable in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if (_seconds := os.environ.get(_variable, "")).isdecimal():
        os.environ[_variable] = str(min(int(_seconds), MAX_HUB_TIMEOUT_SECONDS))
