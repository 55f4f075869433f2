"""Stopping a call that makes several fits when one of them is interrupted."""

from dxtopics.inference.topics.results.fitted import Fitted


def finished[F: Fitted](fit: F) -> F:
    """EM answers Ctrl-C with its best point so far. Whatever would build on that fit must stop instead."""
    if fit.idata.attrs.get("interrupted"):
        raise KeyboardInterrupt
    return fit
