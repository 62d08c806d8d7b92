"""A policy: a fit, a class prior and a rule in one object, which holds no training row."""

from .decision import PolicyDecision
from .policy import Policy, load_policy, policy_of
from .reasons import adverse_reasons
from .saved_policy import read_policy
