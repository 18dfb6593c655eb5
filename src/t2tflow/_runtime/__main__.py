"""Carries out one request, and reports its result or the cause of its failure."""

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
from t2tflow._config.requests import REQUEST, Request
from t2tflow._records.fencing import fence_this_process
from t2tflow._runtime import compat, speedups
from t2tflow._runtime.channel import Channel, StoppedError
from t2tflow._runtime.compat import autograph
from t2tflow._runtime.failures import explain
from t2tflow._runtime.stage_files import staged_files
from t2tflow.errors import _ContactLostError

_STOPPED_STATUS = 143


def _carry_out(request: Request, channel: Channel) -> BaseModel:
    # Importing makes millions of objects that all stay alive, so collecting among them is waste.
    gc.disable()
    speedups.before_imports()
    compat.install(compat.PATCHES if request.needs_t2t else compat.TENSORFLOW_PATCHES)
    # The handler can be imported only once the bridge is in place.
    handler = pkgutil.resolve_name(request.handler)
    speedups.install(request)
    gc.freeze()
    gc.enable()
    with staged_files() as files:
        result: BaseModel = handler(files.stage_in(request, channel), channel)
        files.send_out(result, channel)
    return result


def main() -> NoReturn:
    # A crash in compiled code then leaves the stack of every thread in the log.
    faulthandler.enable()
    request = REQUEST.validate_json(sys.argv[1])
    channel = Channel()
    fence_this_process()
    print(f"--- {datetime.now():%F %T} {request.action}, process {os.getpid()}", file=sys.stderr)
    try:
        result = _carry_out(request, channel)
        channel.send(channel.heartbeat)
        channel.send(Done(result=result.model_dump(mode="json")))
        status = 0
    except (StoppedError, KeyboardInterrupt):
        channel.send(channel.heartbeat)
        status = _STOPPED_STATUS
    except _ContactLostError as error:
        # No failure is sent, since that would rule a restart out.
        channel.note(error.cause, warning=True)
        status = 1
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        if autograph.would_help(error):
            channel.start_over({autograph.SWITCH: "1"})
        failure = explain(error)
        channel.send(channel.heartbeat)
        channel.send(failure)
        status = 2 if failure.bad_input else 1
    sys.stdout.flush()
    sys.stderr.flush()
    # TensorFlow's teardown takes seconds, and waits forever on some of its threads.
    os._exit(status)


if __name__ == "__main__":
    main()
