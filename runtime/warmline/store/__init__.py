"""The one primitive under all that is kept. A store knows nothing of runs, sessions or memory."""
