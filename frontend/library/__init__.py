"""Parts of the language that are written in the language. Their lines are never shown to users."""
