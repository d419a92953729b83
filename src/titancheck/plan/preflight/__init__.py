"""What can be known to be wrong before a rank starts."""

from titancheck.plan.preflight.config import check_config
from titancheck.plan.preflight.environment import check_environment
from titancheck.plan.problem import Problem, refuse

__all__ = ["Problem", "check_config", "check_environment", "refuse"]
