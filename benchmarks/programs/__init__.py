"""The rows of whole_programs.py. Every module here is loaded, and declares rows with `@row`.

A row imports its peer inside its function, so that the other rows run without that package.
"""
