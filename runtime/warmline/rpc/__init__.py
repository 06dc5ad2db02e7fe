"""JSON-RPC 2.0: one peer for both directions, and the codecs, framings and wires under it."""
