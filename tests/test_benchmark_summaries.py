"""The statistics that the planner's benchmark prints."""

from benchmarks.summaries import describe_means, describe_paired_differences


def goodputs(*values):
    return [{"goodput": value} for value in values]


def test_one_result_has_no_spread():
    assert describe_means(goodputs(0.5)) == "goodput 0.5"


def test_several_results_have_a_standard_deviation():
    assert describe_means(goodputs(0.4, 0.5, 0.6)) == "goodput 0.5 ± 0.1"


def test_pairing_removes_what_the_seeds_have_in_common():
    # The differences are 0.01, 0.02 and 0.03, and Student's t for two degrees of freedom is 4.303.
    description = describe_paired_differences(goodputs(0.11, 0.52, 0.93), goodputs(0.1, 0.5, 0.9), "goodput")
    assert description == "goodput +0.0200, 95% confidence interval -0.0048 to +0.0448, higher in 3 of 3"
