#!/usr/bin/env python3
"""Writes wind turbine readings, each line a key, a tab and an event. The same count always gives the same bytes."""

import json
import random
import sys
from typing import Any


def build_axis_vibration(rng: random.Random, vibration_level: float) -> dict[str, Any]:
    return {"rms": abs(rng.gauss(vibration_level, 0.4)), "spectrum": [round(rng.expovariate(40), 6) for _ in range(12)]}


def build_reading(rng: random.Random, number: int, turbine: int) -> dict[str, Any]:
    wind_speed = rng.weibullvariate(8, 2)
    vibration_level = 4.5 if turbine % 11 == 0 else 1.8
    event: dict[str, Any] = {
        "v": 3,
        "at": 1_780_000_000_000 + number * 37,
        "unit": {"park": turbine // 40, "serial": f"WT{turbine:05}", "position": [54 + turbine / 977, turbine / -613]},
        "wind": {"speed": wind_speed, "heading": round(rng.uniform(-180, 180), 1)},
        "power": {
            "phases": [
                {"volts": round(rng.gauss(690, 6), 2), "amps": round(wind_speed**2 * rng.uniform(4, 5), 3)}
                for _ in range(3)
            ],
            "leakage": rng.random() * 1e-5,
        },
        "nacelle": {
            "gearbox": {
                "vibration": {name: build_axis_vibration(rng, vibration_level) for name in "xyz"},
                "celsius": {name: round(rng.gauss(62, 8), 2) for name in ("oil", "inlet", "planet", "shaft")},
            }
        },
    }
    if rng.random() < 0.15:
        event["faults"] = rng.sample(range(100, 400), rng.randint(1, 3))
    return event


def main() -> None:
    rng = random.Random(1)
    for number in range(int(sys.argv[1])):
        turbine = rng.randrange(2000)
        print(f"WT{turbine:05}\t{json.dumps(build_reading(rng, number, turbine))}")


if __name__ == "__main__":
    main()
