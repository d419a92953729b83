"""Binary search over commits, some of which cannot be judged."""

from collections.abc import Callable, Sequence


def first_bad(commits: Sequence[str], is_bad: Callable[[str], bool | None]) -> list[str]:
    """The first commit that is known to be bad, after those just before it that could not be judged.

    The last commit is bad, and the one before the first is good.
    """
    good, bad, unknown = -1, len(commits) - 1, set[int]()
    while open_ := [at for at in range(good + 1, bad) if at not in unknown]:
        middle = open_[(len(open_) - 1) // 2]
        verdict = is_bad(commits[middle])
        if verdict is None:
            unknown.add(middle)
        elif verdict:
            bad = middle
        else:
            good = middle
    return list(commits[good + 1 : bad + 1])
