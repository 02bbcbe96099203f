"""Which severity a replay's frames had. `results.json` records the flag even where it's unused."""

from evaluation.corruptions import CLEAN, CORRUPTIONS
from evaluation.results import Results, Run

# The `severities` protocol meets clean images three times, and they are the same each time.
CLEAN_PASSES = {
    f"{CLEAN}, severity {severity}": f"{CLEAN}, pass {number}"
    for number, severity in enumerate((1, 3, 5), 1)
}


def severity_of(results: Results) -> str:
    """In words. It's empty for clean images and for scenarios."""
    scored = {domain["name"].split(",")[0] for domain in results["runs"][0]["domains"]}
    # A stream may adapt on corruptions, and be scored on clean images alone.
    if scored.isdisjoint(CORRUPTIONS) and not results["data"].startswith("corruptions generated"):
        return ""
    if results["protocol"] == "severities":
        return "severities 1, 3 and 5"
    return f"severity {results['severity']}"


def without_clean_severity(run: Run) -> Run:
    def renamed(name: str) -> str:
        return CLEAN_PASSES.get(name, name)

    return run | {
        "domains": [domain | {"name": renamed(domain["name"])} for domain in run["domains"]],
        "stages": [stage | {"name": renamed(stage["name"])} for stage in run["stages"]],
        "frame_errors": {renamed(name): errors for name, errors in run["frame_errors"].items()},
    }
