import os
import subprocess


def leave(cx):
    """Returns the id of a process that ends after its parent, when its input is closed."""
    script = "exec 3<&0; cat <&3 & echo $!"
    pipe = subprocess.PIPE
    with subprocess.Popen(script, shell=True, stdin=pipe, stdout=pipe) as parent:
        parent.wait()
        return int(parent.stdout.readline())


def exists(cx):
    try:
        os.kill(cx.input["value"], 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
