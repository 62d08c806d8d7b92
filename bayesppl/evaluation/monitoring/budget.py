"""The chance that each check speaks in a period in which nothing has changed.

The findings together make under 5%. An alarm needs more evidence: those make 10% in a year of twelve periods, however
the periods depend on each other. The class prior gets much for one test, because a weak model has little power there.
"""

from typing import NamedTuple


class Levels(NamedTuple):
    finding: float
    alarm: float


#: Shared equally among the columns.
COLUMNS = Levels(0.02, 0.0025)
#: The distribution of the model's scores, which shows how the columns go together.
SCORES = Levels(0.005, 0.0008)
CLASS_PRIOR = Levels(0.015, 0.0025)
#: These three are never mere findings. The first is for P(label | x).
LABELS = 0.0015
PROMISE = 0.0005
#: Shared equally among the limits of `max_share` and the budgets.
CAPACITY = 0.0005
