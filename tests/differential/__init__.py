"""The differential test: a notebook must show the same with `%%remote` on any of its cells as without.

    python -m tests.differential                                  # the corpus, odd cells remote
    python -m tests.differential lesson.ipynb --mode even --mode random:7 --link grpc

`notebooks` reads cells and picks the remote ones, `runs` executes them in a real kernel, `outputs` reduces what a cell
shows to what can be compared, and `comparison` lists the cells that differ.

The corpus is in `corpus/*.cells`, in the percent format. `# %% fails` starts a cell that is meant to raise. Every cell
must show the same in two plain runs. A cell that differs under `%%remote` is a fault of nbray's: the cell stays.
"""
