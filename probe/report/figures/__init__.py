"""The figures. Each is a function from a section's `Evidence` to a `Drawn`, or to the reason why not."""
