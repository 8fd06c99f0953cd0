import pytest

from q2_jointrpca.downstream.prediction import learner


@pytest.fixture(autouse=True)
def shrink_forests(monkeypatch):
    monkeypatch.setattr(learner, "TREES_PER_FOLD", 10)
