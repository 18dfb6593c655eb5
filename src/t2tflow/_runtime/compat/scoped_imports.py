"""Changes what `import` returns inside one package or directory, and nowhere else.

`sys.modules` stays untouched, so other code that imports the same name gets the real module.
"""

import builtins
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

# For each package, maps a module's name to the object that replaces it and its submodules.
_substitutes: dict[str, dict[str, Any]] = {}


def substitute_imports(package: str, substitutes: Mapping[str, Any]) -> None:
    """Apply `substitutes` to the absolute imports in modules of `package` that load from now on.

    `substitutes` maps a module's name to the object that its import returns.
    """
    if not _substitutes:
        sys.meta_path.insert(0, _Finder())
    _substitutes.setdefault(package, {}).update(substitutes)


def substitute_in_files(applies: Callable[[Path], bool], substitutes: Mapping[str, Any]) -> None:
    """Apply `substitutes` to the absolute imports in each source file that `applies` accepts.

    This works under whatever module name, and through whichever finder, the file is loaded.
    """
    original_exec_module = SourceFileLoader.exec_module

    def exec_module(self: SourceFileLoader, module: ModuleType) -> None:
        if applies(Path(self.path)):
            _override_import(module, substitutes)
        original_exec_module(self, module)

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]


def _override_import(module: ModuleType, substitutes: Mapping[str, Any]) -> None:
    """Give a module its own builtins, with an `__import__` that applies `substitutes`."""
    vars(module)["__builtins__"] = {
        **vars(builtins),
        "__import__": _make_import_function(substitutes),
    }


def _make_import_function(substitutes: Mapping[str, Any]) -> Any:
    """Return an `__import__` that applies `substitutes`.

    It falls back to the real import if a substitute lacks the requested submodule or name.
    """

    def scoped_import(
        name: str,
        globals_: Any = None,
        locals_: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> Any:
        replaced = next((key for key in substitutes if f"{name}.".startswith(f"{key}.")), None)
        # `import a.b` has to return the package `a`, so a substitute for `a.b` cannot serve it.
        if replaced is None or level or ("." in replaced and not fromlist):
            return builtins.__import__(name, globals_, locals_, fromlist, level)

        found = replacement = substitutes[replaced]
        try:
            for part in name.removeprefix(replaced).split(".")[1:]:
                found = getattr(found, part)
            for part in fromlist or ():
                getattr(found, part)
        except AttributeError:
            found = builtins.__import__(name, globals_, locals_, fromlist, level)
        return found if fromlist else replacement

    return scoped_import


class _Loader(SourceFileLoader):
    """Loads a module with the import substitutes of its top-level package."""

    def exec_module(self, module: ModuleType) -> None:
        _override_import(module, _substitutes[self.name.partition(".")[0]])
        super().exec_module(module)


class _Finder(MetaPathFinder):
    """Has `_Loader` load the source modules of each package that has substitutes."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in _substitutes:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec
