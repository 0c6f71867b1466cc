"""What the compiler did, for people: listings, diffs, and the HTML report."""
