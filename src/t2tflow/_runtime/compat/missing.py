"""A stand-in for a piece that is not bridged.

It can be imported, named and subclassed, so that the modules which mention it load. It fails on
real use: one that absorbed calls would train a wrong model silently.
"""

from typing import Any, NoReturn

from t2tflow._diagnostics.explanations import NotBridgedError


class Missing:
    """Stands for `name`, except for the `provided` attributes, which are real."""

    def __init__(self, name: str, /, **provided: Any) -> None:
        self.__name__ = name
        vars(self).update(provided)

    def __getattr__(self, attribute: str) -> "Missing":
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return Missing(f"{self.__name__}.{attribute}")

    def __mro_entries__(self, _bases: object) -> tuple[type]:
        def refuse(*_args: object, **_kwargs: object) -> NoReturn:
            self()

        return (type(self.__name__, (), {"__new__": refuse}),)

    def __call__(self, *_args: object, **_kwargs: object) -> NoReturn:
        raise NotBridgedError(self.__name__)

    __bool__ = __iter__ = __getitem__ = __index__ = __float__ = __call__

    def __repr__(self) -> str:
        return f"<not bridged: {self.__name__}>"
