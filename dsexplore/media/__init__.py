"""What a value or a batch is, and the way from bytes to an image or to audio."""
