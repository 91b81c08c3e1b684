"""CLIP's encoders, and the store that keeps what they computed."""
