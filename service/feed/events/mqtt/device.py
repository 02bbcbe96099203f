"""A camera as a device of Home Assistant's: its discovery message, and the state that it reads.

Users' names are only ever JSON values. Topics, ids and templates hold `key`s in their place.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from service.feed.events.latest import Summary

Json = dict[str, Any]
EXPIRY_SECONDS = 30  # a camera in trouble is `offline` too, so no will can tell that m2a is gone
LONGEST_STATE = 255
DIRECTIONS = ("in", "out")


def key(name: str) -> str:
    """The hash keeps apart names that differ only in what is left out."""
    plain = "_".join(re.findall("[a-z0-9]+", name.lower()))[:40]
    return f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:12]}".lstrip("_")


def state_of(summary: Summary) -> Json:
    return {
        "running": True,
        "status": summary.status,
        "trouble": summary.trouble,
        "headline": summary.headline,
        "sentence": summary.sentence,
        **_seen(summary.line),
        "crossings": {
            f"{key(place)}_{direction}": counts.get(direction, 0)
            for place, counts in summary.places.items()
            for direction in DIRECTIONS
        },
    }


def _seen(line: Mapping[str, Any]) -> Json:
    """An uncertain answer is unknown, so that a black frame isn't an empty road."""
    if "counts" in line:
        count = None if line.get("uncertain") else sum(line["counts"].values())
        return {"count": count, "counts": line["counts"]}
    if "label" not in line:
        return {}
    label = (", ".join(line["tags"]) or "nothing") if "tags" in line else line["label"]
    return {"label": None if line.get("uncertain") else label[:LONGEST_STATE]}


def config_of(stream: str, topic: str, will_topic: str, summary: Summary) -> Json:
    state_topic, device = f"{topic}/summary", key(topic)
    while_answered = {
        "availability": [{"topic": each} for each in sorted({f"{topic}/status", will_topic})],
        "availability_mode": "all",
    }
    components: dict[str, Json] = {
        "status": _sensor("Status", "headline") | _attributes(state_topic, "status", "sentence"),
        "problem": {
            "platform": "binary_sensor",
            "device_class": "problem",
            "value_template": "{{ 'ON' if value_json.trouble else 'OFF' }}",
        },
    }
    if "counts" in summary.line:
        count = _sensor("In view", "get('count')", state_class="measurement")
        components["count"] = count | _attributes(state_topic, "counts") | while_answered
    elif "label" in summary.line:
        components["label"] = _sensor("Sees", "get('label')") | while_answered
    for place in summary.places:
        for direction in DIRECTIONS:
            name = f"{place} {direction}{' today' * summary.is_today}"
            field = f"{key(place)}_{direction}"
            value = f"crossings.get('{field}')"
            components[field] = _sensor(name, value, state_class="total_increasing")
    running = "{{ 'online' if value_json.running else 'offline' }}"
    return {
        "device": {"identifiers": [device], "name": stream, "manufacturer": "m2a"},
        "origin": {"name": "m2a"},
        "state_topic": state_topic,
        "availability": [{"topic": state_topic, "value_template": running}],
        "components": {
            name: component | {"unique_id": f"{device}_{name}", "expire_after": EXPIRY_SECONDS}
            for name, component in components.items()
        },
    }


def with_withdrawals(config: Json, before: Json) -> Json:
    """A component that is merely left out would stay. One with only its platform is removed."""
    gone = {name: {"platform": each["platform"]} for name, each in before["components"].items()}
    return config | {"components": gone | config["components"]}


def _sensor(name: str, value: str, **more: str) -> Json:
    template = f"{{{{ value_json.{value} }}}}"
    return {"platform": "sensor", "name": name, "value_template": template, **more}


def _attributes(topic: str, *fields: str) -> Json:
    pairs = ", ".join(f"'{field}': value_json.get('{field}')" for field in fields)
    template = "{{ {" + pairs + "} | tojson }}"
    return {"json_attributes_topic": topic, "json_attributes_template": template}
