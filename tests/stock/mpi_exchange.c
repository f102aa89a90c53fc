// Passes messages of many sizes round a ring, sums over the ranks, and checks every word.
#include <mpi.h>
#include <stdio.h>

enum { kMostWords = 1 << 19 };
static int out[kMostWords], in[kMostWords];

static void expect(int holds, const char* what, int words) {
  if (holds) return;
  fprintf(stderr, "wrong %s of %d words\n", what, words);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char** argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const int left = (rank + size - 1) % size;
  for (int words = 2; words <= kMostWords; words *= 8) {
    for (int i = 0; i < words; ++i) out[i] = i + words + rank;
    MPI_Sendrecv(out, words, MPI_INT, (rank + 1) % size, 0, in, words, MPI_INT, left, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < words; ++i) expect(in[i] == i + words + left, "message", words);
    MPI_Allreduce(out, in, words, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < words; ++i) {
      expect(in[i] == (i + words) * size + size * (size - 1) / 2, "sum", words);
    }
  }
  printf("rank %d is right\n", rank);
  return MPI_Finalize();
}
