"""The paper's mean errors, for runs on the files that it used."""

from evaluation.corruptions import CORRUPTIONS
from evaluation.report.comparisons import Comparison

METHODS = ("frozen", "tent", "sar", "deyo", "roid", "rem", "m2a family=low-freq", "m2a")
ERRORS = {
    ("cifar10_c", "continual"): (28.2, 23.5, 26.6, 17.2, 14.6, 9.4, 12.3, 8.9),
    ("cifar100_c", "continual"): (35.4, 32.1, 26.2, 22.1, 22.1, 23.4, 30.7, 19.8),
    ("imagenet_c", "continual"): (55.8, 51.0, 45.2, 41.7, 39.2, 39.2, 43.4, 37.4),
    ("imagenet_c", "lifelong"): (56.2, 44.2, 39.1, 38.6, 38.8, 36.9, 91.7, 33.3),
}


def errors(comparison: Comparison) -> dict[str, float]:
    """By method, if it ran on those files."""
    results = comparison.results
    found = ERRORS.get((results["benchmark"], results["protocol"]))
    applies = results["published_layout"] and results["severity"] == 5
    return dict(zip(METHODS, found, strict=True)) if found and applies else {}


def differences(comparison: Comparison) -> str:
    """What the paper's set-up has, and this run's hasn't."""
    results, domains = comparison.results, comparison.frozen.runs[0]["domains"]
    imagenet = results["benchmark"] == "imagenet_c"
    batch_size, samples = (64, 5000) if imagenet else (20, 10_000)
    corruptions = tuple(dict.fromkeys(domain["name"].split(",")[0] for domain in domains))
    model = (
        "vit_base_patch16_224.augreg_in21k_ft_in1k, resized once more"
        if imagenet
        else "vit_base_patch16_384 fine-tuned on the clean set"
    )
    our_model, our_batch_size = results["model"]["name"], results["batch_size"]
    our_samples = domains[0]["samples"]
    differing = {
        f"used {model} and fed without normalisation, where this run used {our_model}": True,
        f"had batches of {batch_size}, not {our_batch_size}": our_batch_size != batch_size,
        f"had {samples:,} images a corruption, not {our_samples:,}": our_samples != samples,
        "ran all 15 corruptions in their usual order": corruptions != CORRUPTIONS,
        "took the images in RobustBench's list": imagenet and not results["id_list"],
        "kept the images in their given order": comparison.order != "given",
        "gives the mean of three seeds": len(comparison.entries[-1].runs) != 3,
        "gives the tenth pass alone": results["protocol"] == "lifelong",
    }
    return "The paper " + "; ".join(text for text, differs in differing.items() if differs) + "."
