"""Finding this machine's NVIDIA GPUs."""

import logging
import os

import pynvml

log = logging.getLogger(__name__)


def find_gpus() -> tuple[int, ...]:
    """Return their numbers, as `nvidia-smi` has them.

    A node that was itself given only some, by `CUDA_VISIBLE_DEVICES`, offers only those.
    """
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            log.warning("offering no GPU: %s", error)
        return ()
    try:
        uuids = {number: _uuid_of(number) for number in range(pynvml.nvmlDeviceGetCount())}
    finally:
        pynvml.nvmlShutdown()
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(
        number
        for number, uuid in uuids.items()
        if uuid and (allowed is None or _is_named(number, uuid, allowed))
    )


def _uuid_of(number: int) -> str:
    try:
        return str(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(number)))
    except pynvml.NVMLError as error:
        log.warning("not offering GPU %d: %s", number, error)
        return ""


def _is_named(number: int, uuid: str, devices: str) -> bool:
    """CUDA takes a device's number, or the start of its UUID."""
    return any(
        name == str(number) or (name.startswith("GPU-") and uuid.startswith(name))
        for name in map(str.strip, devices.split(","))
    )
