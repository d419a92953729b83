import traceback

from torch._subclasses import fake_tensor

from titancheck.worker.warmup import _shorten_fake_mode_stacks


def test_a_fake_mode_still_names_its_maker(monkeypatch):
    monkeypatch.setattr(fake_tensor, "traceback", traceback)  # to be put back
    whole = fake_tensor.FakeTensorMode().stack
    _shorten_fake_mode_stacks()
    short = fake_tensor.FakeTensorMode().stack
    assert short.count('  File "') == 4 < whole.count('  File "')
    assert "test_a_fake_mode_still_names_its_maker" in short
