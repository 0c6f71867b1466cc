"""The analysis of integers: their ranges, and the inequalities between them."""
