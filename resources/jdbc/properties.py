"""The properties of a JDBC URL. Each must be translated or be known to have no effect."""

from collections.abc import Iterable, Mapping

from resources.errors import MartError


class Properties:
    """Names are in any letter case. A translator pops those that it handles."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._pairs: dict[str, tuple[str, str]] = {}
        for name, value in pairs:
            if self._pairs.setdefault(name.lower(), (name, value))[1] != value:
                raise MartError(f"The JDBC property {name} is given twice, with different values.")

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._pairs.values()]

    def pop(self, *aliases: str) -> str | None:
        """Returns the value of the property that has these names, or None if it is absent."""
        keys = [alias.lower() for alias in aliases]
        pairs = [self._pairs.pop(key) for key in keys if key in self._pairs]
        if len({value for _, value in pairs}) > 1:
            names = " and ".join(name for name, _ in pairs)
            raise MartError(f"The JDBC properties {names} have different values.")
        return pairs[0][1] if pairs else None

    def pop_choice(self, name: str, translations: Mapping[str, str]) -> str | None:
        """Returns the translation of the property's value, which may be in any letter case."""
        if (value := self.pop(name)) is None:
            return None
        by_value = {choice.lower(): result for choice, result in translations.items()}
        if value.lower() not in by_value:
            raise MartError(
                f"The JDBC property {name}={value} cannot be translated."
                f" Its supported values are {', '.join(filter(None, translations))}."
            )
        return by_value[value.lower()]

    def pop_number(self, *aliases: str) -> int | None:
        if (value := self.pop(*aliases)) is not None and not value.isdecimal():
            raise MartError(f"The JDBC property {aliases[0]} must be a whole number.")
        return None if value is None else int(value)

    def reject_remaining(self, driver: str, ignored_names: Iterable[str]) -> None:
        """`ignored_names` tune only the Java driver, and affect no result, identity or security."""
        for name in ignored_names:
            self.pop(name)
        if self._pairs:
            raise MartError(
                f"These JDBC properties cannot be translated for {driver}: {', '.join(self.names)}."
                " Remove them, or use a SQLAlchemy URL with the driver's parameters."
            )


def build_query(**parameters: object) -> dict[str, str]:
    """Returns the `parameters` that are set, as the query of a URL."""
    return {name: str(value) for name, value in parameters.items() if value}
