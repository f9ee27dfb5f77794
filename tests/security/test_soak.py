"""A short run of `scripts/stress soak`, which shows a leak of descriptors or much memory."""

from security.soak import MOST_GROWTH, Sample, growth, soak


def test_a_thousand_requests_leave_nothing_behind(stack, tmp_path):
    assert growth(soak(stack.rabbit, tmp_path, 1000)) == []


def test_a_leak_would_be_noticed():
    leaky = [Sample(number, number * MOST_GROWTH // 4, 10 + number) for number in range(10)]
    assert growth(leaky) == ["memory grew by 7.0 MiB", "descriptors grew by 7"]
