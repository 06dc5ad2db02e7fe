"""The Python clients. A method is written once, as data; a blocking or an async link carries it out."""
