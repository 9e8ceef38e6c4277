"""Reading the user's own images, however they are laid out."""
