"""Facts about nodes: collect them, judge them, and turn them into an inventory."""
