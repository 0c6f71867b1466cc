"""The reverse sweep: its control flow, the rule for each op, and the values that it needs."""
