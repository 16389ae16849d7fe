"""Typed keys of the values in CTL_STATE."""

from copy import deepcopy
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class StateKey[T]:
    """Names one stored value. `T` is its type as decoded from JSON, so a tuple is a list."""

    name: str
    """The stored spelling. A family of keys has a `{}` for each argument of `format`."""
    default: T = field(compare=False)

    def format(self, *arguments: object) -> StateKey[T]:
        """Returns one key of the family, such as that of one source."""
        return replace(self, name=self.name.format(*arguments))

    def copy_default(self) -> T:
        return deepcopy(self.default)
