import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from m2a.state.tensor_file import DTYPES, tensor_file

SPECS = st.tuples(st.sampled_from(list(DTYPES)), st.lists(st.integers(0, 3), max_size=3))


@given(st.dictionaries(st.text("ab.é", min_size=1), SPECS), st.dictionaries(st.text(), st.text()))
def test_the_library_reads_what_is_written(tmp_path_factory, specs, metadata):
    random = torch.Generator().manual_seed(0)
    tensors = {
        name: torch.randint(100, shape, generator=random).to(dtype).transpose(0, -1)
        for name, (dtype, shape) in specs.items()
    } | {"last": torch.ones(1)}
    path = tmp_path_factory.mktemp("tensors") / "file"
    path.write_bytes(tensor_file(tensors, metadata))
    torch.testing.assert_close(safetensors.torch.load_file(path), tensors, rtol=0, atol=0)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == metadata
