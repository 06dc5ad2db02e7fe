"""An HTTP service's operations as tools, by its OpenAPI document.

A short-lived process reads the document, since parsing a large one would hold the interpreter.
"""
