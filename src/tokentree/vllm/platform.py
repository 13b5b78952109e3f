"""The worker that vLLM would have chosen on this machine, for ours to extend."""

from typing import Any

from vllm.platforms import current_platform
from vllm.utils.import_utils import resolve_obj_by_qualname

_WORKERS = {"cpu": "cpu_worker.CPUWorker", "xpu": "xpu_worker.XPUWorker"}
Worker: Any = resolve_obj_by_qualname(
    f"vllm.v1.worker.{_WORKERS.get(current_platform.device_type, 'gpu_worker.Worker')}"
)
