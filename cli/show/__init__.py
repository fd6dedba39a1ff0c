"""How records look as lines of text."""
