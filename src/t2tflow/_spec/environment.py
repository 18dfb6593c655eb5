"""The variables that the runtime is started with."""

import os

from t2tflow._spec.recipe import Speed
from t2tflow._spec.requests import UNTUNED

# Kubernetes sets it in a pod of ours, which then need not wait for DNS to learn its own address.
POD_IP_VARIABLE = "T2TFLOW_POD_IP"
_ALWAYS = {
    "CUDA_VISIBLE_DEVICES": "",
    # A problem that iterates over a set must generate the same data each time.
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}
_MALLOC = (
    # By default glibc hands each large tensor back to the kernel, and faults it in at every step.
    "glibc.malloc.mmap_max=0",
    "glibc.malloc.trim_threshold=2147483647",
    "glibc.malloc.arena_max=1",
    # Huge pages spare most misses of the TLB, which cost the most in a virtual machine.
    "glibc.malloc.hugetlb=1",
)


def runtime_environment(speed: Speed) -> dict[str, str]:
    # The user's own come last, and win.
    tunables = ":".join(filter(None, (*_MALLOC, os.environ.get("GLIBC_TUNABLES"))))
    return _ALWAYS | ({"GLIBC_TUNABLES": tunables} if speed.tuned else {UNTUNED: "1"})
