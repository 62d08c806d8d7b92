"""Two tests of a disease, neither of which is a gold standard (Hui and Walter, 1980).

Columns: first and second (1 if that test is positive). No row needs a label, if there are two populations that differ
in prevalence. The labels must be in the order well, ill.

    bayesppl fit tests.csv --labels well,ill --class-prior-by population \\
        --model models/diagnostic_tests.py:diagnostic_tests -o tests.nc
"""

import pymc as pm

import bayesppl as bp


@bp.density
def diagnostic_tests(x, y):
    for test in ("first", "second"):
        # The rows would fit just as well with well and ill swapped. These priors say that a test beats a coin.
        specificity = pm.Beta(f"{test}_specificity", 2, 1)
        sensitivity = pm.Beta(f"{test}_sensitivity", 2, 1)
        # Given the true state, the tests err independently.
        pm.Bernoulli(test, pm.math.stack([1 - specificity, sensitivity])[y], observed=x[test])
