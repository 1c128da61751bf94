"""Images to and from files: a module for each container, metadata conversion, and atomic writes."""
