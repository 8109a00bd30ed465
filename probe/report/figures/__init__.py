"""The figures. Each is a function from its data to a `Drawn`, or to the reason why not."""
