"""The models that saved fits and the command line know. Importing a model's module here registers it."""

from typing import Any

from jaxphylo.models import continuous_mk, diffusions, discrete, ordered  # noqa: F401
from jaxphylo.models.base import Model

BY_CLASS: dict[str, Any] = Model.KINDS
BY_COMMAND = {kind.command: kind for kind in BY_CLASS.values() if vars(kind).get("command")}
