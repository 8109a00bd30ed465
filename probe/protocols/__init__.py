"""What is done with a finished representation: measuring it and transferring it."""
