"""The `fusee` command. Its code is in the plugin's library, so that the wheel holds it once."""

import ctypes
import os
import signal
import sys

from fusee._paths import library, nvidia_library_dirs


def main() -> int:
    """Run the command line, and return its exit status."""
    # Python's own handler would not run until the command had returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    folders = [os.environ.get("FUSEE_CUDA_DIR"), *map(str, nvidia_library_dirs())]
    os.environ["FUSEE_CUDA_DIR"] = os.pathsep.join(filter(None, folders))
    words = [os.fsencode(word) for word in sys.argv]
    command = ctypes.CDLL(str(library())).fusee_main
    return int(command(len(words), (ctypes.c_char_p * len(words))(*words)))


if __name__ == "__main__":
    sys.exit(main())
