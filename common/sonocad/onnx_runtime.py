"""Opening an ONNX model in ONNX Runtime, on the CPU and without its telemetry."""

import os
from pathlib import Path
from typing import Any


def open_session(model: Path | bytes, *, threads: int = 1) -> Any:
    """An inference session. Several threads may run it at once, each on its own input."""
    # ONNX Runtime reports its use to Microsoft unless this is set before it starts.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Idle threads would otherwise keep a core busy while Python works.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
