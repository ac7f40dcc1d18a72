"""Lock files, which pin each reference of a project to a version."""
