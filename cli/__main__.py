"""The `corral` program, and `python -m corral.cli`, which is how `corral dev` starts its children."""

import atexit
import gc


def start() -> None:
    # Most of a command's time goes on imports, which make much and free little. To scan that for cycles
    # would add a tenth, and as much again at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from corral.cli.main import main

    main(prog_name="corral")


if __name__ == "__main__":
    start()
