"""Putting an envelope's score into plain words. The text is only shown, and no decision depends on it."""

from predictor.demand.envelope import Score

_RESOURCE_WORDS = {"gpus": "GPUs", "cpus": "CPUs", "memory_mib": "memory"}


def explain(score: Score, risk: float) -> str:
    verdict = "within" if score.violations <= risk else "more than"
    sentences = [
        f"Demand passed the envelope in {score.violations:.1%} of the last {score.hours:,} hours, "
        f"which is {verdict} the risk of {risk * 100:g}%."
    ]
    if score.violations:
        miss_rates = [f"{_RESOURCE_WORDS[name]} in {rate:.1%}" for name, rate in score.violations_by_resource.items()]
        sentences.append(f"It did so for {', '.join(miss_rates[:-1])} and {miss_rates[-1]}.")
        sentences.append(f"In {score.false_safe:.1%} of all hours, it did so while standby work was allowed.")
    if score.utilisation is not None:
        sentences.append(f"Demand filled {score.utilisation:.0%} of what the envelope kept for it.")
    if score.oversubscription and score.oversubscription > 1:
        sentences.append(
            f"In the median hour that left {1 - 1 / score.oversubscription:.1%} of the capacity for standby work, "
            f"an oversubscription ratio of {score.oversubscription:,.2f}."
        )
    sentences.append(f"What was kept and not used came to {score.wasted_capacity:.2%} of the capacity.")
    if score.fallback:
        sentences.append(f"In {score.fallback:.1%} of the hours it was not trusted, and nothing was oversubscribed.")
    return " ".join(sentences)
