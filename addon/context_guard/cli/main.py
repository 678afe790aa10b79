"""The command's entry. A status bar runs `line` all day, so that one skips the argument parser."""

import sys


def main() -> None:
    from context_guard.cli import line

    if not line.ran_plainly(sys.argv[1:]):
        from context_guard.cli.app import run_app

        run_app()


if __name__ == "__main__":
    main()
