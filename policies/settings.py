"""Types of the settings that several policies take. `make_policy` enforces them."""

from typing import Annotated

from pydantic import Field

Exploration = Annotated[float, Field(ge=0, le=100, allow_inf_nan=False)]
SpreadDb = Annotated[float, Field(ge=1e-3, le=1e3, allow_inf_nan=False)]
Discount = Annotated[float, Field(ge=0.1, lt=1)]
Count = Annotated[int, Field(ge=1)]
