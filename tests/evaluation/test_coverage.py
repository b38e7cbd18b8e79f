from benchmarks.intervals import coverage


def test_intervals_hold_the_truth_about_19_times_in_20():
    # With 200 cohorts a share is known to about 0.03. The benchmark takes more.
    shares = coverage(patients=60, cohorts=200)
    assert all(0.9 <= share <= 0.99 for share in shares.values()), shares
    assert 0.92 <= sum(shares.values()) / len(shares) <= 0.98
