"""The notes and tables that stand beside the means."""

import numpy as np

from cdrop_cli.analysis.rows import gather
from cdrop_cli.render.caveats import caveats, class_tables
from tests.stored import stored


def test_a_class_missing_from_any_folds_training_is_named_with_the_table_of_classes():
    runs = stored("none", [80, 81], folds=2, examples=np.arange(20))
    runs += stored("none", [80, 81], folds=2, examples=np.arange(20, 40), fold=1, untrained=["b"], imbalance=50)
    rows = gather(runs)
    assert any('Class "b" is tested but absent from training in 1 of 2 folds.' in note for note in caveats(rows))
    assert len(class_tables(rows, None)) == 1


def test_a_long_list_of_untrained_classes_is_cut_short():
    notes = caveats(gather(stored("none", [80, 81], untrained=list("abcdefghijkl"))))
    assert any(note.endswith('"j" and 2 more are tested but absent from training.') for note in notes)
