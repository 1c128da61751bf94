"""A local page that shows a result before it is saved. Needs the `ui` extra."""
