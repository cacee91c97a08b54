"""The live scheduler and predictor on a simulated clock. Only `gputide simulate` is public; this package is not."""
