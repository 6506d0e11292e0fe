/* Every rank says where it is and which GPUs it has, and takes part in a sum. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    char host[256];
    int rank, size, sum;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(host, sizeof host);
    printf("%s %d %d [%s] %s %s\n", host, size, sum, getenv("CUDA_VISIBLE_DEVICES"), getenv("OWN"),
           access(getenv("TMPDIR"), W_OK) ? "no-scratch" : getenv("HOSTNAME"));
    return MPI_Finalize();
}
