"""Takes a large constant out of a continuing model's rewards, where it would cost every value its digits."""

from ..models.finite import FiniteModel
from .cache import per_model
from .grain import common_offset
from .process import outcomes


def centred(model: FiniteModel) -> tuple[FiniteModel, float]:
    """A model to solve in this one's place, and how much less it pays at each step. Most stay as they are."""
    return _shifted(model) or (model, 0.0)


@per_model
def _shifted(model: FiniteModel) -> tuple[FiniteModel, float] | None:
    offset = common_offset(outcomes(model).process.rewards)
    return (model.replace(rewards=model.rewards - offset, reward_range=None), offset) if offset else None
