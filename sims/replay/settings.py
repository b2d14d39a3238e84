"""The keys of a `replay` device."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from hil.drivers.settings import ONE_IS_A_LIST, FrequencyHz, Settings, UserPath

Column: TypeAlias = int | str  # Its number, from 1, or its name in the header.
Separator: TypeAlias = Annotated[str, Field(min_length=1, max_length=1)]
Layout: TypeAlias = Literal["row-per-moment", "row-per-arm", "long", "folder-per-moment", "folder-per-arm"]
Latitude: TypeAlias = Annotated[float, Field(ge=-90, le=90)]
Longitude: TypeAlias = Annotated[float, Field(ge=-180, le=180)]


class ReplaySettings(Settings):
    """Whatever is None is worked out from the file where that is clear, and asked for where it is not."""

    file: Annotated[tuple[UserPath, ...], ONE_IS_A_LIST, Field(min_length=1)]
    exclude: Annotated[tuple[str, ...], ONE_IS_A_LIST] = ()
    variable: str | None = None
    encoding: str = "utf-8"
    separator: Separator | None = None
    decimal: Literal[".", ","] | None = None

    unit: Literal["linear", "dB", "dBm", "dBFS"]
    check_unit: bool = True
    zeros: Literal["no-data", "weakest"] | None = None
    no_data: Annotated[tuple[float, ...], ONE_IS_A_LIST] = ()

    layout: Layout | None = None
    arm_axis: int | None = Field(None, ge=1)
    header: bool | None = None
    label_columns: Annotated[tuple[Column, ...], ONE_IS_A_LIST] | None = None
    arm_column: Column | None = None
    value_column: Column | None = None
    frequency_hz: FrequencyHz | None = None
    patterns: UserPath | None = None
    azimuth_deg: tuple[Annotated[float, Field(ge=-360, le=360)], ...] | None = None

    positions: UserPath | None = None
    positions_variable: str | None = None
    positions_separator: Separator | None = None
    array_position: tuple[Latitude, Longitude] | UserPath | None = None

    ttis_per_row: int = Field(1, ge=1)
    start_row: int = Field(0, ge=0)
    loop: bool = False
    noise_db: float = Field(0.0, ge=0, le=100)
