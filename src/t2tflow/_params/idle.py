"""A setting that is accepted takes effect. One that cannot is refused with the reason."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from t2tflow._spec.hparams import as_mapping
from t2tflow._spec.recipe import Recipe
from t2tflow.errors import InputError


class Idle(NamedTuple):
    """A setting that would have no effect."""

    kind: Literal["decode hparam", "trainer flag"]
    name: str
    value: str
    reason: str
    instead: str = ""

    def is_in(self, recipe: Recipe | None) -> bool:
        if recipe is None:
            return False
        held = recipe.flags if self.kind == "trainer flag" else as_mapping(recipe.decode_hparams)
        return held.get(self.name) == self.value

    def __str__(self) -> str:
        return f"The {self.kind} {self.name}={self.value} has no effect: {self.reason}."


def refuse_new(idle: Iterable[Idle], on_record: Recipe | None) -> None:
    """A run that already has such a setting still opens."""
    if new := [setting for setting in idle if not setting.is_in(on_record)]:
        hints = dict.fromkeys(setting.instead for setting in new if setting.instead)
        leave_out = "Leave them out." if new[1:] else "Leave it out."
        raise InputError("\n".join(map(str, new)), " ".join([leave_out, *hints]))
