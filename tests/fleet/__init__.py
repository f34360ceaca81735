"""A simulator of GPU jobs with planted faults, and the score of cmwatch's verdicts on them."""
