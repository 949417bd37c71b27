"""Figures with 95% intervals, as Markdown."""

from math import sqrt
from random import Random
from statistics import NormalDist, fmean, quantiles

_Z = NormalDist().inv_cdf(0.975)


def share(hits):
    """With Wilson's interval."""
    count, rate = len(hits), fmean(hits)
    middle, spread = rate + _Z**2 / (2 * count), _Z * sqrt(rate * (1 - rate) / count + (_Z / (2 * count)) ** 2)
    low, high = (abs(end) / (1 + _Z**2 / count) for end in (middle - spread, middle + spread))
    return f"{sum(hits)} of {count} ({low:.0%} to {high:.0%})"


def mean(values):
    """With a percentile bootstrap over the tasks."""
    random = Random(0)
    low, *_, high = quantiles([fmean(random.choices(values, k=len(values))) for _ in range(4000)], n=40)
    return f"{fmean(values):,.0f} ({low:,.0f} to {high:,.0f})"


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def summary(outcomes):
    groups = {kind: {kind} for kind in dict.fromkeys(outcome.task.kind for outcome in outcomes)}
    kinds = set(groups)
    if "total" in kinds and len(kinds) > 2:  # One overflowing prompt outweighs all the others.
        groups["all but totals"] = kinds - {"total"}
    if len(kinds) > 1:
        groups["all"] = kinds
    rows = []
    for label, group in groups.items():
        for arm in dict.fromkeys(outcome.arm for outcome in outcomes):
            runs = [outcome for outcome in outcomes if outcome.arm == arm and outcome.task.kind in group]
            solved, wrong = share([run.solved for run in runs]), share([run.wrong_writes > 0 for run in runs])
            rows.append([label, arm, solved, wrong, mean([run.tokens for run in runs])])
    return table(["Tasks", "Toolkit", "Solved", "With a wrong write", "Tokens a task"], rows)
