"""Shows users what the compiler did: listings of each stage, diffs, and the HTML report."""
