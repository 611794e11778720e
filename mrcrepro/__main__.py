"""The entry points: the `mrcrepro` command, and `python -m mrcrepro`."""

from mrcrepro.utils.process import restart_with_malloc_tunables, skip_teardown_on_success
lazy from mrcrepro.cli import main


def launch_command() -> None:
    """Run the command line with mrcrepro's allocator settings, and a fast exit."""
    restart_with_malloc_tunables()
    with skip_teardown_on_success():
        main()


if __name__ == "__main__":
    # Neither applies here, because IPython's `%run -m` executes this module inside its own process.
    main()
