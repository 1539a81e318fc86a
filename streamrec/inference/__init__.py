"""Statistics with the user as the unit: intervals, comparisons of variants, and verdicts. No I/O."""
