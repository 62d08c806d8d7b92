"""The chance that each check flags a period in which nothing has changed. Together they make 5%.

The class prior gets much for a single test, because a weak model has little power there to spare.
"""

#: Shared equally among the columns.
COLUMNS = 0.02
#: The distribution of the model's scores, which shows how the columns go together.
SCORES = 0.005
CLASS_PRIOR = 0.015
#: P(label | x).
LABELS = 0.005
PROMISE = 0.0025
#: Shared equally among the limits of `max_share`.
CAPACITY = 0.0025
