import pytest

from titancheck.worker.sft.samples import IGNORE, Sample, SampleStream, save_samples


def test_a_label_is_the_next_token_where_that_is_trained(tmp_path):
    save_samples(tmp_path, [Sample([5, 6, 7, 8], [False, False, True, True])])
    inputs, labels = SampleStream(tmp_path, seq_len=4, seed=0).at(0)
    assert (inputs.tolist(), labels.tolist()) == ([5, 6, 7, 0], [IGNORE, 7, 8, IGNORE])
    with pytest.raises(ValueError, match="seq_len above 2"):
        SampleStream(tmp_path, seq_len=2, seed=0)


def test_each_epoch_holds_every_sample_in_a_new_order(tmp_path):
    save_samples(tmp_path, [Sample([token, 1], [False, True]) for token in range(20)])
    stream = SampleStream(tmp_path, seq_len=1, seed=0)
    first, second = ([int(stream.at(start + i)[0][0]) for i in range(20)] for start in (0, 20))
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second
