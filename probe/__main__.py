"""Where the `probe` program starts."""

import atexit
import gc


def main() -> None:
    # Imports and stored results are many objects that last; searching them for cycles takes seconds.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from probe import cli

    cli.main()


if __name__ == "__main__":
    main()
