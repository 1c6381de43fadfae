"""Open, demultiplex and decode video, audio and image files, and detect damage in them."""
