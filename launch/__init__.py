"""Job files, launchers and the command line.

## Job files

A job file is TOML in UTF-8, with a name that ends in `.toml`. A module's import path has the job
file's folder. Arguments after the job file on the command line follow its `args`. distkit cannot
tell which of them are paths, so set `workdir = "."` to make them relative to the file too.

The result of `--set` is checked like the file, and a flag such as `--seed` wins over it. Values are
written as in TOML, but text needs quotes only inside a list. Entries of a list count from 0, and
`job.steps.0.size` works too.

A flag in `mpi_args` replaces distkit's of the same name. `launcher = "auto"` takes srun in a Slurm
allocation, unless hosts are listed. Without `bind`, srun and Intel MPI keep their own binding.

`[env]` may hold passwords, so errors name its keys and leave out their values. The command that
`--dry-run` prints has `{}` for each value, and reads it from the job file when it runs.

A value from `--set env.NAME=VALUE` is in no file. `--sbatch FILE` writes it to a file that only you
can read. What `--dry-run` and `--sbatch -` print takes it from the variable `ENV_NAME`, which you
export first.

## Logs

With `--log-dir logs`, the newest run's output is in `logs/rank-N.log`, and its restarts append
there. The logs of the run before it move to `logs/earlier-1`, the next time to `earlier-2`, and so
on. A job that Slurm has requeued counts as a new run. If another job is still writing to the
folder, the new one uses `logs/run-1` and says so. `--profile` treats its folder alike.

## Threads

So that ranks do not compete for cores, each limits its BLAS and OpenMP threads to its share of its
host. The share is the number of cores that affinity, a cgroup v2 quota and Slurm allow, divided by
the ranks on that host and by the rank's CPU devices.

The limit goes into `OMP_NUM_THREADS` and the matching variables of OpenBLAS, MKL, BLIS, Accelerate
and NumExpr. A variable that you set is kept, and the rest follow your `OMP_NUM_THREADS`. `threads`
overrides them all.

## Restarts

A job is not restarted after Ctrl-C, SIGTERM or SIGHUP to the launcher, a stop by `should_stop`, a
`MismatchError` or a mistake in the job file. When attempts keep failing within a minute, the fourth
restart waits 1 s, and later ones twice as long each, up to 30 s.

SIGUSR1 can come between two attempts. If the script has called `should_stop` in an earlier one, the
next attempt still starts, and `should_stop` tells it to stop. Otherwise the job ends with its last
status.

When a host crashes, `mpiexec` may end the other ranks so soon that the launcher cannot tell which
rank went first. The `no answer from` line before the next attempt names the host.

A host that falls silent during an attempt counts as gone after 20 s, or after 15 minutes in a job
without restarts. Its ranks are killed on that host too, so that they cannot write over the next
attempt's files. With `--min-ranks`, an attempt also fails if its ranks have not all started in 2
minutes.

## Signals to the launcher

- SIGTERM, SIGINT, SIGHUP: Every rank gets it. Whatever still runs after `--grace` seconds is
  killed, or at once after a second Ctrl-C.
- SIGUSR1, SIGUSR2: Every rank gets it.
- SIGKILL: On Linux, the job ends too.

During the grace time, a rank that exits does not end those that are still saving. Ctrl-C at a
terminal also reaches `mpiexec`, and Open MPI's then kills its ranks within about 2 s. On Linux,
processes that a failed or interrupted job left on the launching host get SIGTERM, and SIGKILL 2 s
later.

Signals do not pass through `mpiexec` or `srun`, which may kill their ranks soon after one. Each
rank opens a TCP connection to the launcher, and has a small parent process that hands it signals
and reports how it ended. So `ps` shows two processes a rank. The launcher listens on a free port
until all ranks have joined, and accepts only those that know the job's random token. A rank that a
firewall keeps out says so and runs on, and signals then go through `mpiexec`.

## Exit status

- 0: Every rank succeeded, in the last attempt.
- 2: The command or job file is wrong, and no rank was started; or the job's own status.
- 128 + N: Signal N ended the job, or killed the rank that failed first.
- other: The status of the rank that failed first; where none is known, that of `mpiexec` or `srun`.

## What a script sees

A script runs as it would under `python`, and stays `__main__` to the end, also for `atexit`
handlers. Rank 0 has the launcher's standard input, and the other ranks read end-of-file. Open MPI
5.0.11 passes a file or a pipe on without its end, so there rank 0 must not read to the end.

Output is unbuffered. With several ranks on one terminal, Python writes at each line's end (or
`flush`), so that lines do not mix.

Launchers take some arguments for themselves even after the program's name (`:`, and `--mca` or
`--map-by` in Open MPI). `--dry-run` shows these with the prefix `literal=`, which the rank removes.

With `--torch-env`, each rank gets `RANK`, `LOCAL_RANK`, `WORLD_SIZE`, `LOCAL_WORLD_SIZE` and
`TORCHELASTIC_RESTART_COUNT`. `MASTER_ADDR` and `MASTER_PORT` name rank 0's host and a free port
there, unless you have set them.

## One host stays off the network

A job whose ranks are all on this machine uses shared memory, and listens only on loopback:

- The launcher itself: Listens on 127.0.0.1.
- `mpiexec`, and PyTorch's store under `--torch-env`: Neither has a setting for this. On Linux, a
  small library in `LD_PRELOAD` moves their ports to loopback. The script's own servers and programs
  are not affected.
- UCX and Open MPI: Leaves TCP out of `UCX_TLS` and `OMPI_MCA_btl`, unless you have listed the
  transports to use.
- libfabric, NCCL and gloo: Names the loopback interface in `FI_TCP_IFACE`, `NCCL_SOCKET_IFNAME` and
  their like, unless you have set them.

A job may reach other hosts, and so listens on every interface, if it lists one, runs in a
scheduler's allocation of unknown or several nodes, or has `mpi_args` or variables that give
`mpiexec` hosts or an interface. A default host file in MPI's own installation does not count: pass
it as `--hostfile`. On one Slurm node the ranks stay on loopback, and `srun`'s own ports are the
site's to configure.

MPICH and Intel MPI send the whole environment to other hosts. Open MPI gets `[env]`, `OMPI_*`, and
the variables of paths, Python, distkit, mpi4py, HDF5, BLAS, CuPy, NCCL, UCX and libfabric.

## Limits

- A job file or host file: 1 MiB.
- Steps: 1,000.
- Restarts; grace: 10,000; one day.
- Ranks; shards: 65,536 of each.
- Ranks on the launching machine: 256, or 4 per core if that is more.
- Threads per rank: 4,096.
"""
