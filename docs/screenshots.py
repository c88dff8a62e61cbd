"""Remakes the pictures in docs/images, in a real JupyterLab: `python -m docs.screenshots`."""

import io
import re
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from tests.widgets.lab import Lab

IMAGES = Path(__file__).with_name("images")
LARGEST = 250_000

SETUP = """
import time, numpy as np, matplotlib.pyplot as plt, nbray
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

nbray.init(num_cpus=3, object_store_memory="500MB")
X, y = load_digits(return_X_y=True)
images = nbray.put(np.ones((12_000, 1_000)))
labels = nbray.put(np.ones(300_000))

@nbray.remote
def score(depth):
    with nbray.profile("fit"):
        end = time.monotonic() + 0.6 + depth % 4 / 3
        while time.monotonic() < end:
            np.sort(np.random.rand(1_000_000 * (1 + depth % 3)))
    time.sleep(0.2)
    if depth == 5:
        raise ValueError("no sample has the label 10")
    return depth

@nbray.remote
def best(*scores):
    return max(scores)
"""
REMOTE = """
%%remote
model = MLPClassifier(max_iter=60, tol=0.01, random_state=0).fit(X / 16, y)
print(f"{model.n_iter_} epochs, accuracy {model.score(X / 16, y):.1%}")
plt.figure(figsize=(6.4, 2.5))
plt.plot(model.loss_curve_)
plt.gca().set(xlabel="epoch", ylabel="loss");
"""
WORK = "scores = [score.remote(depth) for depth in range(60)]\nwinner = best.remote(*scores[10:])"


def save(name, picture):
    path = IMAGES / f"{name}.png"
    Image.open(io.BytesIO(picture)).convert("RGB").quantize(256, kmeans=2).save(path, optimize=True)
    assert path.stat().st_size < LARGEST, f"{path} has {path.stat().st_size:,} bytes"
    print(path)


def prepare(notebook):
    """Runs the set-up out of sight."""
    notebook.value(f"get_ipython().run_cell({SETUP!r}, silent=True).raise_error()")
    notebook.page.add_style_tag(content="body { --jp-ui-font-family: Helvetica, Arial, sans-serif; }")
    notebook.run("%load_ext nbray\n%nbray panel")
    expect(notebook.side_bar).to_contain_text("Connected")
    notebook.resize_side_bar(300)


def wait_for_finished(notebook, count):
    function = notebook.side_bar.locator(".nbray-function", has_text="score")
    while int(re.match(r"(?s).*?(\d+)\sfinished|", function.inner_text())[1] or 0) < count:
        notebook.page.wait_for_timeout(100)


def tour(lab):
    with lab.notebook("tour.ipynb", width=1120, height=790, scale=1.5) as notebook:
        prepare(notebook)
        notebook.run(REMOTE)
        notebook.run("model.predict(X[:8] / 16)")
        notebook.run("scores = [score.remote(depth) for depth in range(6, 46)]")
        wait_for_finished(notebook, 22)
        notebook.save()
        save("tour", notebook.page.screenshot())


def themes(lab):
    with lab.notebook("search.ipynb", width=1120, height=1180, scale=1.5) as notebook:
        prepare(notebook)
        notebook.run(WORK)
        timeline = notebook.run("nbray.widgets.Timeline()")
        tasks = notebook.run("nbray.widgets.Tasks()")
        tasks.get_by_role("button", name="failed score").click()
        wait_for_finished(notebook, 20)
        for theme in ("Light", "Dark"):
            notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
            expect(notebook.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
            expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)
            timeline.locator("canvas").hover(position={"x": 300, "y": 10})
            notebook.save()
            save(f"widgets-{theme.lower()}", notebook.page.screenshot())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab:
        tour(lab)
        themes(lab)
