"""The resort's four services as plain typed functions over seeded, simulated data. Every path runs this same code."""

from pathlib import Path
from random import Random
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field

SEED = 7
SKILLS = Path(__file__).parent / "skills"

Area = Literal["Village", "Larch", "Ridge", "Glacier"]
Ability = Literal["beginner", "intermediate", "expert"]
AREAS: tuple[Area, ...] = get_args(Area)
RUNS: dict[Ability, list[str]] = {
    "beginner": ["Meadow", "Mill Lane", "Long Larch"],
    "intermediate": ["Woodcutter", "Sunside", "Saddle"],
    "expert": ["Cornice", "North Wall", "Icefall"],
}


def dice(*subject: object) -> Random:
    """The same question always gets the same answer, in any process and any order."""
    return Random(f"{SEED}{subject}")


class Report(BaseModel):
    summary: str


class AreaWeather(BaseModel):
    celsius: int
    wind_kmh: int = Field(ge=0)
    visibility_m: int = Field(ge=0)


class Conditions(Report):
    areas: dict[Area, AreaWeather]


class Forecast(Report):
    hourly_snow_cm: list[int]
    hourly_wind_kmh: list[int]


class Danger(Report):
    levels: dict[Area, Annotated[int, Field(ge=1, le=5)]]


class Closures(Report):
    reasons: dict[str, str]


class Runs(Report):
    length_m: dict[str, int]


class Lessons(Report):
    free_places: dict[str, int]


class Waits(Report):
    minutes: dict[str, Annotated[int, Field(ge=0)]]


def conditions() -> Conditions:
    """The weather in each area now."""
    areas = {
        area: AreaWeather(
            celsius=-3 * height - dice("cold", area).randint(1, 4),
            wind_kmh=12 * height + dice("wind", area).randint(3, 20),
            visibility_m=100 * dice("fog", area).randint(2, 40),
        )
        for height, area in enumerate(AREAS)
    }
    calm, *_, windy = sorted(areas, key=lambda area: areas[area].wind_kmh)
    summary = f"{calm} is calmest, at {areas[calm].celsius} C; {windy} has {areas[windy].wind_kmh} km/h of wind."
    return Conditions(summary=summary, areas=areas)


def forecast(hours: Annotated[int, Field(ge=1, le=24)]) -> Forecast:
    """Snow and wind for the coming hours."""
    snow = [dice("snow", hour).randint(0, 3) for hour in range(hours)]
    wind = [dice("gust", hour).randint(10, 55) for hour in range(hours)]
    summary = f"Expect {sum(snow)} cm of snow in {hours} hours, and wind up to {max(wind)} km/h."
    return Forecast(summary=summary, hourly_snow_cm=snow, hourly_wind_kmh=wind)


def avalanche_danger() -> Danger:
    """The avalanche danger off-piste in each area, from 1 to 5."""
    levels = {area: height + dice("slide", area).randint(1, 2) for height, area in enumerate(AREAS)}
    risky = ", ".join(area for area in AREAS if levels[area] >= 3)
    return Danger(summary=f"The avalanche danger is 3 or more in {risky}.", levels=levels)


def closures() -> Closures:
    """The slopes that are closed, and why."""
    closed = dice("closed").sample(RUNS["intermediate"] + RUNS["expert"], 2)
    reasons = dict(zip(closed, ("avalanche control", "race training"), strict=True))
    return Closures(summary=f"{' and '.join(closed)} are closed.", reasons=reasons)


def suitable_runs(ability: Ability) -> Runs:
    """Open runs for an ability, easiest first."""
    lengths = {run: 100 * dice("run", run).randint(6, 30) for run in RUNS[ability] if run not in closures().reasons}
    return Runs(summary=f"Good {ability} runs: {', '.join(lengths)}.", length_m=lengths)


def lessons(ability: Ability, people: Annotated[int, Field(ge=1, le=8)] = 1) -> Lessons:
    """Today's group lessons that still have room."""
    places = {time: dice("lesson", ability, time).randint(0, 8) for time in ("10:00", "12:00", "14:00")}
    free = {time: count for time, count in places.items() if count >= people}
    return Lessons(summary=f"Lessons with room: {', '.join(free) or 'none'}.", free_places=free)


def waiting_times() -> Waits:
    """The waiting time at each area's main lift now."""
    minutes = {area: dice("queue", area).randint(1, 22) for area in AREAS}
    best = min(AREAS, key=minutes.__getitem__)
    return Waits(summary=f"{best} has the shortest wait, {minutes[best]} minutes.", minutes=minutes)


def quietest_hour(area: Area) -> Waits:
    """The expected wait at one area through the day, to find its quietest moment."""
    minutes = {f"{h}:00": dice("later", area, h).randint(1, 12) + 10 * (h in (10, 14)) for h in range(9, 16)}
    return Waits(summary=f"{area} is quietest at {min(minutes, key=minutes.__getitem__)}.", minutes=minutes)


PROVIDERS = {
    "weather": [conditions, forecast],
    "safety": [avalanche_danger, closures],
    "coaching": [suitable_runs, lessons],
    "lift-queues": [waiting_times, quietest_hour],
}
