"""A `Trainer` that is made on one side and run on the other gives what a plain notebook does."""

import importlib.util

import pytest

from tests.kernels import Kernel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif(not importlib.util.find_spec("accelerate"), reason="`make test-slow` installs what it needs"),
]

CELLS = [
    "import datasets, transformers\ntransformers.logging.set_verbosity_error(); datasets.disable_progress_bars()",
    "transformers.set_seed(0)\n"
    "sizes = dict(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)\n"
    "model = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))\n"
    "rows = datasets.Dataset.from_dict({'label': [0, 1] * 4}).map(lambda row: {'input_ids': [row['label'] + 1] * 3})",
    "args = transformers.TrainingArguments('out', report_to=[], save_strategy='no', disable_tqdm=True, use_cpu=True)\n"
    "trainer = transformers.Trainer(model=model, args=args, train_dataset=rows)",
    "trainer.remove_callback(transformers.PrinterCallback)\nprint(trainer.train().training_loss)",
    "trainer.model is model, trainer.state.global_step, trainer.predict(rows).predictions[:2].tolist()",
]


def shown(magics, folder):
    with Kernel(cwd=folder) as kernel:
        kernel.check("%load_ext nbray")
        return [kernel.check(magics[index % 2] + cell) for index, cell in enumerate(CELLS)]


def test_training_is_the_same_whichever_side_made_the_trainer(tmp_path):
    plain = shown(("", ""), tmp_path)
    assert plain[-1].startswith("(True,")
    assert shown(("%%remote\n", ""), tmp_path) == plain
    assert shown(("", "%%remote\n"), tmp_path) == plain
