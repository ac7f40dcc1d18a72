"""Turns a table as people save it into a typed one that scripts can rely on.

`convert.import_file` is the entry point for files, and `frames.write.write_frame` for data frames.
A `ContentError` that is raised here calls the file "it", and `import_file` adds its name.
"""
