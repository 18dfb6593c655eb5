"""A stand-in for a module, class or function that the compatibility patches do not provide.

It can be imported, have its attributes read and be subclassed, so that the modules which mention it
load. It fails on real use, because a stand-in that absorbed calls would silently train a wrong
model.
"""

from typing import Any, NoReturn

from t2tflow._diagnostics.explanations import NotBridgedError


class Missing:
    """A stand-in for `name` that raises `NotBridgedError` when it is called or used as a value.

    The `provided` attributes are real. Any other attribute is another `Missing`.
    """

    def __init__(self, name: str, /, **provided: Any) -> None:
        self.__name__ = name
        vars(self).update(provided)

    def __getattr__(self, attribute: str) -> "Missing":
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return Missing(f"{self.__name__}.{attribute}")

    def __mro_entries__(self, _bases: object) -> tuple[type]:
        """Allow use as a base class. Creating an instance of the subclass raises the error."""

        def refuse(*_args: object, **_kwargs: object) -> NoReturn:
            self()

        return (type(self.__name__, (), {"__new__": refuse}),)

    def __call__(self, *_args: object, **_kwargs: object) -> NoReturn:
        raise NotBridgedError(self.__name__)

    __bool__ = __iter__ = __getitem__ = __index__ = __float__ = __call__

    def __repr__(self) -> str:
        return f"<not bridged: {self.__name__}>"
