"""Reading, pairing and synthesising the images to train on."""
