"""The `distkit` command. Each subcommand imports its own code, which keeps `--help` quick."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import distkit
from distkit.launch.errors import LaunchError
from distkit.launch.jobs.job import LIMITS

_PATH = click.Path(path_type=Path, readable=False)


def _limited(key: str) -> Any:
    """The type of a flag that has the limits of the `[launch]` key."""
    schema = LIMITS[key]
    if schema["type"] == "literal":
        return click.Choice(schema["expected"])
    numbers = click.IntRange if schema["type"] == "int" else click.FloatRange
    return numbers(schema["ge"], schema.get("le"))


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except LaunchError as error:
        click.echo(f"distkit: {error}", err=True)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(distkit.__version__, prog_name="distkit", message="%(prog)s %(version)s")
def main() -> None:
    """Run data-parallel jobs on one process, local ranks, several hosts or Slurm."""
    # Spares the collector NumPy's and distkit's modules, which it would walk again on exit.
    gc.freeze()


# No option has a default here: one that is given must beat the job file, whatever its value.
@main.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-n",
    "--ranks",
    type=_limited("ranks"),
    metavar="N",
    help="Processes to start. Default: the hosts' slots, Slurm's tasks, or 1.",
)
@click.option("--devices", metavar="D", help="Each rank's: cpu, cuda, auto, or a list: cpu,cpu.")
@click.option(
    "--num-shards",
    type=_limited("num_shards"),
    metavar="K",
    help="Pin the shard count, for the same bits on any mesh.",
)
@click.option("--seed", type=_limited("seed"), metavar="S", help="Seed of the default generator.")
@click.option(
    "--timeout", type=_limited("timeout"), metavar="SECONDS", help="Longest wait for other ranks."
)
@click.option("--check", type=_limited("check"), help="What ranks compare as they run.")
@click.option("--transport", type=_limited("transport"), help="How GPUs exchange data.")
@click.option("--fuse/--no-fuse", default=None, help="Run chains of elementwise ops in one pass.")
@click.option(
    "--threads",
    type=_limited("threads"),
    metavar="T",
    help="BLAS and OpenMP threads per rank. Default: its share of the cores.",
)
@click.option("--bind", type=_limited("bind"), help="What each rank is pinned to.")
@click.option("--hosts", metavar="H", help="Hosts and their slots, such as a:2,b:2.")
@click.option("--hostfile", type=_PATH, metavar="FILE", help="The same, one host a line.")
@click.option("--launcher", type=_limited("launcher"), help="Default: srun inside Slurm.")
@click.option("--mpiexec", metavar="PATH", help="Default: the one of mpi4py's MPI library.")
@click.option(
    "--mpi-arg", "mpi_args", multiple=True, metavar="WORD", help="A word for the launcher; repeat."
)
@click.option("--label/--no-label", default=None, help="Start each line with its rank.")
@click.option("--rank0-only/--no-rank0-only", default=None, help="Show only what rank 0 prints.")
@click.option("--log-dir", type=_PATH, metavar="DIR", help="Send output to DIR/rank-N.log.")
@click.option(
    "--profile", type=_PATH, metavar="DIR", help="Time every rank; write the results there."
)
@click.option(
    "--max-restarts",
    type=_limited("max_restarts"),
    metavar="N",
    help="Start a failed job again, up to N times.",
)
@click.option(
    "--min-ranks",
    type=_limited("min_ranks"),
    metavar="N",
    help="Go on without hosts that are gone, while N ranks remain.",
)
@click.option(
    "--grace",
    type=_limited("grace"),
    metavar="SECONDS",
    help="Time between passing a signal on and killing. Default: 10.",
)
@click.option(
    "--torch-env/--no-torch-env", default=None, help="Set RANK, MASTER_ADDR and so on, as torchrun."
)
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="TABLE.KEY=VALUE",
    help="Override a key of the job file; repeat.",
)
@click.option("--dry-run", is_flag=True, help="Check the job, print its command, run nothing.")
@click.option("--sbatch", type=_PATH, metavar="FILE", help="Write a Slurm batch file (-: print).")
@click.option("-m", "is_module", is_flag=True, help="TARGET is a module.")
@click.argument("target")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def launch(
    target: str,
    args: tuple[str, ...],
    is_module: bool,
    dry_run: bool,
    sbatch: Path | None,
    **options: Any,
) -> None:
    """Run TARGET, a .toml job file, a script or -m MODULE, on every rank.

    Flags come before TARGET, and beat the job file, which beats the DISTKIT_* variables.
    ARGS reach the script untouched.
    """
    from distkit.launch import run
    from distkit.launch.jobs.target import make_job

    flags = {name: value for name, value in options.items() if value not in (None, ())}
    with _plain_errors():
        job = make_job(target, is_module, args, flags)
        if not sbatch:
            sys.exit(run.launch(job, dry_run))
        flags.pop("overrides", None)  # the job has them, and knows which are private
        last = [*["-m"] * is_module, "--", target, *args]
        run.write_batch_file(job, Path("-") if dry_run else sbatch, [*_as_words(flags)], last)


def _as_words(flags: dict[str, Any]) -> Iterator[str]:
    """The command-line words that would give `flags`."""
    for name, value in flags.items():
        flag = "mpi-arg" if name == "mpi_args" else name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            yield from (f"--{flag}={one}" for one in (value if type(value) is tuple else [value]))


@main.command()
def doctor() -> None:
    """Check Python, MPI and the GPUs, and say how to fix each problem."""
    from distkit.launch.doctor import examine

    with _plain_errors():
        sys.exit(examine())


@main.group()
def checkpoint() -> None:
    """Look into a checkpoint, or take its weights elsewhere."""


_KEY = click.option("--key", metavar="KEY", help="Only this part of the state, such as model.")


@contextlib.contextmanager
def _file_errors() -> Iterator[None]:
    with _plain_errors():
        try:
            yield
        except (OSError, ValueError, ImportError) as error:
            raise LaunchError(str(error)) from None


@checkpoint.command()
@click.argument("path", type=_PATH)
@_KEY
@click.option(
    "--all", "in_full", is_flag=True, help="List every entry, not the first of each part."
)
@click.option("--verify", is_flag=True, help="Read all the data, and compare its checksums.")
def show(path: Path, key: str | None, in_full: bool, verify: bool) -> None:
    """List what the checkpoint PATH holds. Of a folder of checkpoints, take the latest."""
    from distkit.files.checkpoints.showing import summary

    with _file_errors():
        lines = summary(str(path), key, in_full, verify)
    click.echo("\n".join(lines))


@checkpoint.command()
@click.argument("path", type=_PATH)
@click.argument("output", type=_PATH)
@_KEY
@click.option("--overwrite", is_flag=True, help="Replace OUTPUT if it exists.")
def export(path: Path, output: Path, key: str | None, overwrite: bool) -> None:
    """Write the arrays of the checkpoint PATH to OUTPUT, a safetensors file."""
    from distkit.files.checkpoints import exporting

    with _file_errors():
        report = exporting.export(str(path), str(output), key, overwrite)
    click.echo(report)
