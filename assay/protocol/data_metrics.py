"""The names of the metrics over a data set. `docs/reference/data.md` defines them."""

OF_ONE_MODEL = ("accuracy", "top5_accuracy", "macro_f1", "mae", "rmse", "perplexity", "score")
_ERRORS = ("mae", "rmse", "perplexity")
_OF_TWO = ("flips", "flips_to_wrong", "flips_to_right", "kl", "same_top", "pooled_cosine", "neighbours_kept")


def loss_name(metric: str, lower_is_better: bool = False) -> str:
    """For how much worse a candidate is. Only the user's own `score` may go either way."""
    return f"{metric}_{'rise' if metric in _ERRORS or (metric == 'score' and lower_is_better) else 'drop'}"


_DIFFERENCES = (*map(loss_name, OF_ONE_MODEL), loss_name("score", lower_is_better=True), *_OF_TWO)
DATA_METRICS = (
    *OF_ONE_MODEL,
    *(f"baseline_{metric}" for metric in OF_ONE_MODEL),
    *(f"{metric}{end}" for metric in _DIFFERENCES for end in ("", "_low", "_high")),
    "worst_pooled_cosine",
)
