"""The trained YOLOX, rewired to take and give what other exporters' files do."""

import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto, helper, numpy_helper

CONSTANTS = {
    "white": np.float32(255),
    "mean": np.float32([0.485, 0.456, 0.406])[:, None, None],
    "std": np.float32([0.229, 0.224, 0.225])[:, None, None],
    "half": np.float32(0.5),
    "one": np.float32(1),
    "reverse": np.int64([2, 1, 0]),
    "most": np.int64([300]),
    **{f"n{number}": np.int64(number) for number in (0, 1, 2, 3, 8, 16, 32)},
}

# From `given` to the network's own BGR levels.
LEVELS = "bgr = Identity(given)"
SHARES = "rgb = Mul(given, white) bgr = Gather<axis=1>(rgb, reverse)"
IMAGENET = """
    spread = Mul(given, std) shares = Add(spread, mean)
    rgb = Mul(shares, white) bgr = Gather<axis=1>(rgb, reverse)"""

GRID = """
    high{0} = Div(height, n{0}) wide{0} = Div(width, n{0}) count{0} = Mul(high{0}, wide{0})
    index{0} = Range(n0, count{0}, n1) place{0} = Unsqueeze<axes=[1]>(index{0})
    x{0} = Mod(place{0}, wide{0}) y{0} = Div(place{0}, wide{0})
    none{0} = Mul(x{0}, n0) stride{0} = Add(none{0}, n{0})
    grid{0} = Concat<axis=1>(x{0}, y{0}, stride{0})"""

# From its `raw` output to `centred` and `corners` in pixels, `scores`, and the input's `sides`.
DECODED = f"""
    shape = Shape(given) height = Gather(shape, n2) width = Gather(shape, n3)
    {"".join(map(GRID.format, (8, 16, 32)))}
    grids = Concat<axis=0>(grid8, grid16, grid32) grid = Cast<to=1>(grids)
    cell, stride = Split<axis=1, split=[2, 1]>(grid)
    offset, logs, objectness, chances = Split<axis=2, split=[2, 2, 1, 80]>(raw)
    cells = Add(offset, cell) centre = Mul(cells, stride)
    spans = Exp(logs) extent = Mul(spans, stride) centred = Concat<axis=2>(centre, extent)
    reach = Mul(extent, half) start = Sub(centre, reach) end = Add(centre, reach)
    corners = Concat<axis=2>(start, end) all_scores = Mul(objectness, chances)
    order = Constant<value=int64[4] {{3, 2, 3, 2}}>()
    whole_sides = Gather(shape, order) sides = Cast<to=1>(whole_sides)"""

# The 300 best boxes of a lone frame, each with its best class.
BEST = """
    best = ReduceMax<axes=[2], keepdims=0>(all_scores) kinds = ArgMax<axis=2>(all_scores)
    top, rows = TopK(best, most) kept = Squeeze<axes=[0]>(rows)
    kind = Gather<axis=1>(kinds, kept) class = Cast<to=1>(kind) score = Unsqueeze<axes=[2]>(top)
    best_corners = Gather<axis=1>(corners, kept) best_centred = Gather<axis=1>(centred, kept)
    best_shares = Div(best_centred, sides) best_scores = Gather<axis=1>(all_scores, kept)"""

V5 = "output0 = Concat<axis=2>(centred, objectness, chances)"
V8 = "rows = Concat<axis=2>(centred, all_scores{}) output0 = Transpose<perm=[0, 2, 1]>(rows)"
MASKS = """
    weights = Concat<axis=2>(offset, logs)
    output1 = Concat<axis=1>(given, plane) plane = ReduceMax<axes=[1]>(given)"""

# Each export's input, its nodes after the network, and its outputs.
EXPORTS = {
    "yolox": (LEVELS, "output0 = Identity(raw)", ["output0"]),
    "yolox decoded": (LEVELS, V5, ["output0"]),
    "yolov5": (SHARES, V5, ["output0"]),
    "yolov5 segment": (
        SHARES,
        MASKS + " output0 = Concat<axis=2>(centred, objectness, chances, weights)",
        ["output0", "output1"],
    ),
    "yolov8": (SHARES, V8.format(""), ["output0"]),
    "yolov8 segment": (SHARES, f"{MASKS} {V8.format(', weights')}", ["output0", "output1"]),
    "yolov8 pose": (SHARES, V8.format(", corners"), ["output0"]),
    "yolov8 obb": (
        SHARES,
        "turn = Cos(objectness) " + V8.format(", turn"),
        ["output0"],
    ),
    "end2end": (
        SHARES,
        BEST + " output0 = Concat<axis=2>(best_corners, score, class)",
        ["output0"],
    ),
    "end2end pose": (
        SHARES,
        BEST + " output0 = Concat<axis=2>(best_corners, score, class, best_centred)",
        ["output0"],
    ),
    "rtdetr": (
        SHARES,
        BEST
        + """
        told = Cast<to=1>(orig_target_sizes) twice = Concat<axis=1>(told, told)
        corner_shares = Div(best_corners, sides) boxes = Mul(corner_shares, twice)
        labels = Squeeze<axes=[2]>(kind) scores = Identity(top)""",
        ["labels", "boxes", "scores"],
    ),
    "rtdetr ultralytics": (
        SHARES,
        BEST + " output0 = Concat<axis=2>(best_shares, score, class)",
        ["output0"],
    ),
    "rtdetr older": (
        SHARES,
        BEST + " output0 = Concat<axis=2>(best_shares, best_scores)",
        ["output0"],
    ),
    "rfdetr": (
        IMAGENET,
        BEST
        + """
        dets = Identity(best_shares)
        rest = Sub(one, best_scores) odds = Div(best_scores, rest) labels = Log(odds)""",
        ["dets", "labels"],
    ),
}


def rewired(source, path, export, shape=(1, 3, 416, 416), half=False, **metadata):
    """`shape` has a name for each side that is free."""
    model, (before, after, outputs) = onnx.load(source), EXPORTS[export]
    graph = model.graph
    own = f"{graph.input[0].name} = Identity(bgr) raw = Identity({graph.output[0].name})"
    text = f"given = Cast<to=1>(input) {before} {own} {DECODED} {after}"
    graph.node.extend(onnx.parser.parse_graph(f"g () => () {{{text}}}").node)
    for tensor in graph.initializer:
        if list(tensor.dims) == [3] and numpy_helper.to_array(tensor).tolist() == [1, 85, -1]:
            tensor.CopyFrom(numpy_helper.from_array(np.int64([0, 85, -1]), tensor.name))
    used = {name for node in graph.node for name in node.input}
    graph.initializer.extend(
        numpy_helper.from_array(v, k) for k, v in CONSTANTS.items() if k in used
    )

    del graph.input[:], graph.output[:], graph.value_info[:]
    kind = TensorProto.FLOAT16 if half else TensorProto.FLOAT
    graph.input.append(helper.make_tensor_value_info("input", kind, shape))
    if "orig_target_sizes" in used:
        sizes = helper.make_tensor_value_info("orig_target_sizes", TensorProto.INT64, [shape[0], 2])
        graph.input.append(sizes)
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path
