"""What counts as a container, and how each is taken apart and made again."""
