"""The runtime's entry point, which handles one request and reports its result or failure.

The request is the first command-line argument, as JSON. Events go to the flow through `Channel`.
"""

import faulthandler
import gc
import os
import pkgutil
import sys
import traceback
from datetime import datetime
from typing import NoReturn

from pydantic import BaseModel

from t2tflow._config.job import Done
from t2tflow._config.requests import REQUEST_ADAPTER, Request
from t2tflow._records.fencing import install_write_guard
from t2tflow._runtime import compat, speedups
from t2tflow._runtime.channel import Channel, StoppedError
from t2tflow._runtime.compat import autograph
from t2tflow._runtime.failures import explain_failure
from t2tflow._runtime.stage_files import staged_files
from t2tflow.errors import _ContactLostError

# The exit status after a stop request. It is what a shell reports for SIGTERM (128 + 15).
_STOPPED_STATUS = 143


def _handle_request(request: Request, channel: Channel) -> BaseModel:
    """Patch TensorFlow and T2T, run the request's handler, and return its result.

    Inputs in a bucket are downloaded before, and outputs are uploaded after. Progress goes to the
    flow through `channel`.
    """
    # The imports create millions of objects that all stay alive, so collecting would waste time.
    gc.disable()
    speedups.set_environment()
    compat.install(compat.PATCHES if request.needs_t2t else compat.TENSORFLOW_PATCHES)
    # The handler can be imported only after the compatibility patches are installed.
    handler = pkgutil.resolve_name(request.handler)
    speedups.install(request)
    gc.freeze()
    gc.enable()

    with staged_files() as files:
        result: BaseModel = handler(files.stage_in(request, channel), channel)
        files.stage_out(result, channel)
    return result


def main() -> NoReturn:
    """Handle the request in `sys.argv[1]`, report the outcome, and exit the process.

    The exit status is 0 on success, 2 for bad input, 143 after a stop request, and 1 otherwise.
    """
    # A crash in compiled code then leaves the stack of every thread in the log.
    faulthandler.enable()
    request = REQUEST_ADAPTER.validate_json(sys.argv[1])
    channel = Channel()
    install_write_guard()
    print(f"--- {datetime.now():%F %T} {request.action}, process {os.getpid()}", file=sys.stderr)

    try:
        result = _handle_request(request, channel)
        channel.send(channel.heartbeat)
        channel.send(Done(result=result.model_dump(mode="json")))
        status = 0
    except (StoppedError, KeyboardInterrupt):
        channel.send(channel.heartbeat)
        status = _STOPPED_STATUS
    except _ContactLostError as error:
        # A `Failure` event is not sent, because it would keep this replica from being restarted.
        channel.note(error.cause, warning=True)
        status = 1
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        if autograph.needs_restart_with_autograph(error):
            channel.restart_process({autograph.ENABLE_VARIABLE: "1"})
        failure = explain_failure(error)
        channel.send(channel.heartbeat)
        channel.send(failure)
        status = 2 if failure.bad_input else 1

    sys.stdout.flush()
    sys.stderr.flush()
    # TensorFlow's teardown takes seconds, and waits forever on some of its threads.
    os._exit(status)


if __name__ == "__main__":
    main()
