"""An image, its axes and metadata, its channel groups and their intensity ranges."""
