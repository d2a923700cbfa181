from cupy import _machine


class CUDARuntimeError(RuntimeError):
    pass


def getDeviceCount():
    if not _machine.CARDS:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(_machine.CARDS)


def _card(device):
    if not 0 <= device < getDeviceCount():
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    return _machine.CARDS[device]


def getDevice():
    return _machine.thread.device


def setDevice(device):
    """Since CUDA 12 this alone opens a context."""
    _card(device)
    _machine.thread.device = device
    _machine.contexts.add(device)


def getDeviceProperties(device):
    uuid = bytes([1 + _card(device)] * 16)
    return {"name": b"stand-in", "totalGlobalMem": 2**30, "major": 9, "minor": 0, "uuid": uuid}


def deviceGetPCIBusId(device):
    return f"0000:{_card(device):02x}:00.0"
