"""Right-sizing, which finds the CPUs and memory with which a task would be as fast as with what it asks for.

Algorithm 1 is from the paper credited in docs/borrowers/right-sizing.md.
"""

from predictor.sizing.floors import MIN_RUNS
from predictor.sizing.sizer import MAX_RUNS, Size, Sizer, Sizers

__all__ = ["MAX_RUNS", "MIN_RUNS", "Size", "Sizer", "Sizers"]
