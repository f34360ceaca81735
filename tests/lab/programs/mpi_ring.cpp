// mpi_ring STEPS: each rank passes a message to the next, four times a second. It sleeps between its polls, since a
// rank that spins would starve an emulated guest.
#define OMPI_SKIP_MPICXX
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  constexpr int kSize = 16'384;
  static std::array<char, kSize> out;
  static std::array<char, kSize> in;
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (long step = 0; step < std::strtol(argv[1], nullptr, 10); ++step) {
    std::array<MPI_Request, 2> requests{};
    MPI_Irecv(in.data(), kSize, MPI_BYTE, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, &requests[0]);
    usleep(250'000);
    MPI_Isend(out.data(), kSize, MPI_BYTE, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &requests[1]);
    for (int done = 0; done == 0; usleep(10'000)) MPI_Testall(2, requests.data(), &done, MPI_STATUSES_IGNORE);
    if (step == 4) std::fprintf(stderr, "rank %d runs as %d\n", rank, getpid());
  }
  return MPI_Finalize();
}
