"""torch is large, so these run with the slow tests."""

import os
from pathlib import Path

import numpy as np
import pytest

import nbray
from nbray import data

pytestmark = pytest.mark.slow

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "08-datasets.ipynb"


@pytest.fixture
def torch(private):
    import torch

    return torch


def test_a_map_style_dataset_is_a_source_and_a_data_loader_reads_the_result(torch):
    source = torch.utils.data.TensorDataset(torch.arange(300.0).reshape(100, 3), torch.arange(100))
    ds = data.from_torch(source).shuffle(100).batch(16).distribute("distributed_epoch").to_torch()
    assert isinstance(ds, torch.utils.data.IterableDataset)
    for _ in range(2):
        rows, labels = map(torch.cat, zip(*torch.utils.data.DataLoader(ds, batch_size=None), strict=True))
        assert torch.equal(rows[labels.argsort()], source.tensors[0])


def test_arrays_become_tensors(torch):
    ds = data.range(1).map(
        lambda _: {"flipped": np.arange(3)[::-1], "names": ["a"], "pair": (np.frombuffer(bytes(8)),)}
    )
    (element,) = ds.to_torch()
    assert torch.equal(element["flipped"], torch.tensor([2, 1, 0]))
    assert element["names"] == ["a"]
    assert isinstance(element["pair"][0], torch.Tensor)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_view_travels_without_the_tensor_behind_it(torch, dtype):
    whole = torch.rand(50, 1000).to(getattr(torch, dtype))
    rows = list(data.from_items(whole).distribute("distributed_epoch", num_workers=1))
    assert torch.equal(torch.stack(rows), whole)
    assert {row.untyped_storage().nbytes() for row in rows} == {whole[0].nbytes}


def test_tensors_give_the_same_id_in_another_process(torch):
    ds = data.from_torch(torch.utils.data.TensorDataset(torch.rand(5, 2)))
    assert nbray.get(nbray.remote(data.register).remote(ds)) == data.register(ds)


def test_a_data_loaders_own_workers_are_refused_since_they_would_repeat_elements(torch):
    with pytest.raises(ValueError, match="num_workers at 0"):
        list(torch.utils.data.DataLoader(data.range(4).to_torch(), num_workers=2))


@pytest.mark.timeout(600)
def test_the_notebook_trains_a_model_from_jpeg_files(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell("assert accuracy > 0.9 and seen == [len(train_paths)] * EPOCHS"))
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": os.fspath(tmp_path)}}).execute()
    print(*(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ())), sep="")
