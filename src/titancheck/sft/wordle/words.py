"""The secret words, and the part of them that no generated game uses."""

from collections.abc import Iterable

_TEXT = """
actor alarm angle apple badge beach berry blade board brain bread brick brush cabin candy chain chair chalk
chart chest child clock cloud coast coral crane cream crown dance diary dream dress drink eagle earth field
flame floor flour frame fruit ghost glass glove grain grape grass heart honey horse hotel house juice knife
lemon light maple medal metal model money month motor mouse mouth music night noise nurse ocean olive paint
paper party peach pearl phone piano pilot plane plant plate porch queen radio river robot salad scale scarf
shark sheep shelf shirt shore skirt smile smoke snake spoon stage stamp steam stone store storm story sugar
table tiger toast tower train truck wagon watch water whale wheat wheel
"""
WORDS = tuple(_TEXT.split())
HELD_OUT = WORDS[::4]
TRAINING = tuple(word for word in WORDS if word not in HELD_OUT)


def unseen(seen: Iterable[str]) -> list[str]:
    """The words to evaluate on. Data from elsewhere may use some of ours, and leave others free."""
    taken = set(seen) or set(TRAINING)
    return [word for word in (*HELD_OUT, *TRAINING) if word not in taken]
