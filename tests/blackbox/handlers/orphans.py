import os
import subprocess


def leave(cx):
    """Returns the id of a process whose parent has ended."""
    return int(subprocess.check_output("true & echo $!", shell=True))


def exists(cx):
    try:
        os.kill(cx.input["value"], 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
