"""The figures. Each is a function from the report's contents to a `Drawn`, or to the reason why not."""
