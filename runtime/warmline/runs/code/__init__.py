"""Code, a front end of runs: checking it, running it in a sandbox, and replaying it from the journal."""
