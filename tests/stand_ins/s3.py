"""A real MinIO server with real credentials, behind a proxy that injects faults."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress

import botocore.config
import botocore.exceptions
import botocore.session

from benchmarks.harness import wait_for
from stand_ins.front import Front, forward
from stand_ins.gcs import BUCKET, FORBIDDEN
from t2tflow._backends.local.backend import reserved_ports
from t2tflow._backends.local.process import GuardedProcess


def find_minio():
    """Return the path of the `minio` program, or None if it is not installed."""
    return shutil.which(
        "minio", path=f"{sys.prefix}/kubernetes/bin{os.pathsep}{os.environ['PATH']}"
    )


class S3(Front):
    """An S3 server with one bucket, `test-bucket`. `variables` is a client's environment."""

    def __init__(self):
        if not (program := find_minio()):
            raise FileNotFoundError("minio is not installed. `make test-cluster` gets it.")
        user, password = secrets.token_hex(8), secrets.token_hex(20)
        with ExitStack() as stack:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="t2tflow-minio-"))
            (self._port,) = stack.enter_context(reserved_ports(1))
            settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": home}
            server = GuardedProcess(
                [program, "server", "--quiet", f"--address=127.0.0.1:{self._port}", f"{home}/data"],
                settings | {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(server.kill)
            self.admin = botocore.session.Session().create_client(
                "s3",
                region_name="us-east-1",
                endpoint_url=f"http://127.0.0.1:{self._port}",
                aws_access_key_id=user,
                aws_secret_access_key=password,
                config=botocore.config.Config(retries={"total_max_attempts": 1}),
            )
            """A client that bypasses the proxy."""
            wait_for(self._create_bucket, seconds=60)
            self._stack = stack.pop_all()
        super().__init__()
        self.variables = {
            "AWS_ENDPOINT_URL": self.address,
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": password,
        }

    def _create_bucket(self):
        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return self.admin.create_bucket(Bucket=BUCKET)
        return None

    def close(self):
        super().close()
        self._stack.close()

    def error(self, status, message):
        code = message.title().replace(" ", "")
        return (
            status,
            {},
            f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode(),
        )

    def answer(self, request):
        if request.target.startswith(f"/{FORBIDDEN}"):
            return self.error(403, "access denied")
        # The signature covers the proxy's address, so the Host header is forwarded unchanged.
        del request.headers["Expect"]
        return forward(self._port, request.method, request.target, request.headers, request.body)
