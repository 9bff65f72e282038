"""What lesson 06 says about its experiments."""

import numpy as np


def test_normalization_straightens_a_sigmoid(lesson):
    assert 0.01 < np.median(lesson.shares["normalized"]) < 0.025
    assert lesson.shares["normalized"].max() < 0.05
    assert np.median(lesson.shares["plain"]) > 0.08


def test_the_identity_is_exact_only_with_eps_and_on_its_own_batch(lesson):
    exact, without_eps = lesson.recovery.values()
    assert exact["same batch"] < 1e-12
    assert 1e-7 < without_eps["same batch"] < 1e-3
    assert exact["another batch"] > 0.3


def test_only_gamma_and_beta_let_the_units_draw_a_wave(lesson):
    assert lesson.wave_error["γ = 1 and β = 0"] > 0.8
    assert lesson.wave_error["γ and β chosen"] < 0.002


def test_descent_finds_the_identity_at_one_pace(lesson):
    distance = lesson.path - lesson.goal
    assert np.abs(distance[-1]).max() < 0.02
    np.testing.assert_allclose(distance[20], 0.9**20 * distance[0], rtol=1e-3)


def test_a_real_network_does_not_learn_the_identity(lesson):
    (gamma, beta), (std, mean) = lesson.learned, lesson.undoing
    assert np.median(gamma) > 1.1
    assert np.median(gamma / std) > 3
    assert beta.std() < mean.std() / 4


def test_frozen_parameters_cost_little_except_at_high_rates(lesson):
    frozen, learned = (runs.mean(axis=0) for runs in lesson.accuracy.values())
    assert min(frozen.max(), learned.max()) > 0.875
    assert abs(learned.max() - frozen.max()) < 0.025
    assert np.abs(learned - frozen)[:2].max() < 0.01
    assert (learned - frozen)[-2:].min() > 0.025
