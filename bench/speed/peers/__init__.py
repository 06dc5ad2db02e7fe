"""How each peer is set up. Imported only when peers run, so that `--no-peers` needs none installed."""
