"""Imports T2T's 700 built-in problems only when a name is looked up among them.

Most runs use a problem of their own, and importing the rest costs each process a second or two.
"""

import functools
from collections.abc import Iterator
from typing import Any

from tensor2tensor.data_generators import all_problems
from tensor2tensor.utils import registry

_t2t_import_modules = all_problems.import_modules


@functools.cache
def import_all() -> None:
    """Import, and so register, all of T2T's built-in problems."""
    _t2t_import_modules(all_problems.ALL_MODULES)


class _LazyProblemRegistry(registry.Registry):
    """A registry that imports the built-in problems when a name is missing or all are listed."""

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            import_all()
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        import_all()
        return iter(list(self._registry))


def install() -> None:
    """Disable T2T's eager import of its problems, and make its problem registry lazy."""
    all_problems.import_modules = lambda _modules: None
    registry.Registries.problems.__class__ = _LazyProblemRegistry
