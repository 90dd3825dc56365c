"""What a selected model gets wrong: its stored answers, their analysis, and its wording."""
