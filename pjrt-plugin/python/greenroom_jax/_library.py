"""The plugin's library, and its one function beside the PJRT API."""

import ctypes
from functools import cache
from pathlib import Path

PLATFORM = "greenroom"
PATH = Path(__file__).with_name("libgreenroom_pjrt.so")


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(PATH))
    library.GreenroomControl.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_size_t]
    library.GreenroomControl.restype = ctypes.c_bool
    return library


def control(command: str) -> None:
    """Gives a command to the process's clients, once their work so far has ended."""
    message = ctypes.create_string_buffer(4096)
    if not _library().GreenroomControl(command.encode(), message, len(message)):
        raise ValueError(message.value.decode())
