"""`python -m distkit` is the `distkit` command."""

from distkit.launch.cli import main

if __name__ == "__main__":
    main(prog_name="distkit")
