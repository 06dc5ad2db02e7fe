"""The Python clients. Each method is written once, as data, and a blocking or an async link carries it out."""
