"""mpirun, of Open MPI or of MPICH, starts ranks, or another launcher on each host."""

from collections.abc import Mapping

from dstui.job.launchers.base import Launcher, RankVariables


class Mpi(Launcher):
    name = "mpirun"
    programs = ("mpirun", "mpiexec")
    is_wrapper = True

    rank_variables = (
        RankVariables("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        RankVariables("MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE"),
    )

    def task_group(self, variables: Mapping[str, str]) -> str | None:
        return variables.get("PMIX_NAMESPACE")
