"""What can be known to be wrong before a rank starts."""

from titancheck.plan.preflight.config import Candidate, Review, review_configs
from titancheck.plan.preflight.environment import check_environment
from titancheck.plan.preflight.schema import Inspector
from titancheck.plan.problem import Problem, refuse

__all__ = ["Candidate", "Inspector", "Problem", "Review", "check_environment", "refuse", "review_configs"]
