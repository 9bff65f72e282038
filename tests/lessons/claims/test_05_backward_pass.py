"""What lesson 05 says about its experiments."""

import numpy as np


def test_only_bn_couples_the_examples(lesson):
    off_diagonal = ~np.eye(8, dtype=bool)
    assert not lesson.influence["sigmoid"][off_diagonal].any()
    assert lesson.influence["BN"][off_diagonal].all()


def test_the_extra_paths_remove_offset_and_slope(lesson):
    slope, offset = np.polyfit(lesson.values.ravel(), lesson.total.ravel(), 1)
    assert max(abs(slope), abs(offset)) < 1e-4


def test_both_referees_agree(lesson):
    assert max(lesson.gaps["autograd"].values()) < 1e-13
    assert max(lesson.gaps["finite differences"].values()) < 1e-8


def test_the_shortcut_lets_the_bias_drift_at_constant_loss(lesson):
    assert lesson.biases["direct path only"][-1] > 20
    assert abs(lesson.biases["all three paths"][-1]) < 1e-9
    assert np.ptp(lesson.losses["direct path only"]) < 1e-9


def test_bn_trains_sooner_even_with_the_wrong_gradient(lesson):
    at_100 = {name: runs[:, 4].mean() for name, runs in lesson.accuracy.items()}
    assert at_100["BN, all three paths"] > 0.8
    assert at_100["plain"] < 0.25
    assert abs(at_100["BN, all three paths"] - at_100["BN, direct path only"]) < 0.06


def test_the_wrong_gradient_ends_up_as_accurate(lesson):
    _, right, wrong = (runs[:, -1].mean() for runs in lesson.accuracy.values())
    assert abs(right - wrong) < 0.02
