import importlib.util
import itertools

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch: pip install torch"),
]

DEFINE = """
import torch
from torch import nn
from tqdm.auto import tqdm

torch.manual_seed(0)
X = torch.randn(256, 8)
y = (X.sum(1, keepdim=True) > 0).float()
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, y), batch_size=32, shuffle=True)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1))

    def forward(self, x):
        return self.layers(x)

model, criterion = Net(), nn.BCEWithLogitsLoss()
first = model.layers[0].weight
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
"""
TRAIN = """
for epoch in tqdm(range(3)):
    for inputs, targets in loader:
        optimizer.zero_grad()
        loss = criterion(model(inputs), targets)
        loss.backward()
        optimizer.step()
    scheduler.step()
"""
EVALUATE = """
model.eval()
with torch.no_grad():
    print(criterion(model(X), y).item(), loss.item())
print(first is optimizer.param_groups[0]["params"][0], first.sum().item())
"""


def test_a_model_trained_in_two_remote_cells_has_the_plain_notebook_s_loss(kernel, play):
    cells = [DEFINE, TRAIN, TRAIN, EVALUATE]
    plain = play(kernel, cells, "LLLL")
    assert float(plain.split()[0]) < 0.5  # Chance is 0.69.
    for sides in ("LRRL", "RLRL", "LROR"):
        assert play(kernel, cells, sides) == plain, sides


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["t = torch.zeros(4); v = t.view(2, 2)", "v[1, 0] = 1", "t.tolist()"], "[0.0, 0.0, 1.0, 0.0]"),
        (["t = torch.ones(2); n = t.numpy()", "t.add_(1);", "n.tolist()"], "[2.0, 2.0]"),
        (["n = numpy.ones(2); t = torch.from_numpy(n)", "n += 1", "t.tolist()", "t += 1", "n.tolist()"], "[3.0, 3.0]"),
        (
            ["x = torch.ones(2, requires_grad=True)", "y = x * 3", "z = torch.sum(y * y)", "z.backward()", "x.grad"],
            "tensor([18., 18.])",
        ),
    ],
)
def test_tensors_keep_their_shared_memory_and_their_graphs(local, play, cells, expected):
    for sides in ("L", "LR", "RL"):
        local.check("import numpy, torch")
        assert play(local, cells, itertools.cycle(sides)) == expected, sides
