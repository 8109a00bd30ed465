"""The Python API: what the commands do, for live modules and arrays. Use it through `import probe`."""
