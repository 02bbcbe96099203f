import json

import safetensors.torch

from m2a.state.snapshot import checksum, read_metadata


def damaged_trees(tree):
    """Copies of a JSON value, each with one part removed or replaced. Of many alike, the last."""
    keys = list(tree) if isinstance(tree, dict) else range(len(tree))[-1:]
    for key in keys[-1:] if any(" " in str(key) for key in keys) else keys:
        shorter = tree.copy()
        del shorter[key]
        yield shorter
        inner = damaged_trees(tree[key]) if isinstance(tree[key], dict | list) else ()
        for value in (None, "x", 0, -1, [], {}, *inner):
            copy = tree.copy()
            copy[key] = value
            yield copy


def rewritten(snapshot, change, *, with_checksum=True):
    """A snapshot after `change(tensors, state, metadata)`."""
    metadata, tensors = read_metadata(snapshot), safetensors.torch.load(snapshot)
    state = json.loads(metadata["state"])
    change(tensors, state, metadata)
    metadata["state"] = json.dumps(state)
    if with_checksum:
        metadata["checksum"] = checksum(metadata, tensors)
    return safetensors.torch.save(tensors, metadata)
