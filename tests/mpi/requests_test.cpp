#include <algorithm>
#include <array>

#include "mpi/rig.hpp"

namespace wv::test {
namespace {

using MpiRequests = Rig;

TEST_F(MpiRequests, CompleteBesideOrdinaryOnesInEveryKindOfCall) {
  for (int call = 0; call < 8; ++call) {
    SCOPED_TRACE(call);
    const Buffer from(40, seed_of(rank, call));
    const Buffer to(48);
    int theirs = -1;
    std::array<MPI_Request, 5> requests{};
    OK(receive(to, left, 3, requests.data()));
    MPI_Irecv(&theirs, 1, MPI_INT, left, 3, comm, &requests[1]);
    requests[2] = MPI_REQUEST_NULL;
    OK(send(from, right, 3, &requests[3]));
    MPI_Isend(&rank, 1, MPI_INT, right, 3, comm, &requests[4]);
    OK(MPIX_Enqueue_start(queue));

    std::array<MPI_Status, 5> statuses{};
    std::array<MPI_Status, 5> some{};
    std::array<int, 5> indices{};
    for (int turn = 0; std::ranges::count(requests, MPI_REQUEST_NULL) != 5; ++turn) {
      const int one = turn % 5;
      int done = 0;
      int count = 0;
      if (call < 2 && requests[one] == MPI_REQUEST_NULL) continue;
      if (call == 0) OK(MPI_Wait(&requests[one], &statuses[one]));
      if (call == 1) OK(MPI_Test(&requests[one], &done, &statuses[one]));
      if (call == 2) OK(MPI_Waitall(5, requests.data(), statuses.data()));
      if (call == 3) OK(MPI_Testall(5, requests.data(), &done, statuses.data()));
      if (call == 4) OK(MPI_Waitany(5, requests.data(), indices.data(), some.data()));
      if (call == 5) OK(MPI_Testany(5, requests.data(), indices.data(), &count, some.data()));
      if (call == 6) OK(MPI_Waitsome(5, requests.data(), &count, indices.data(), some.data()));
      if (call == 7) OK(MPI_Testsome(5, requests.data(), &count, indices.data(), some.data()));
      for (int i = 0; i < (call == 4 ? 1 : count); ++i) statuses[indices[i]] = some[i];
    }
    int count = 0;
    MPI_Get_count(statuses.data(), MPI_INT, &count);
    EXPECT_EQ(count, 10);
    EXPECT_EQ(statuses[0].MPI_SOURCE, left);
    EXPECT_EQ(statuses[0].MPI_TAG, 3);
    EXPECT_EQ(theirs, left);
    Bytes expected = pattern(48, kPoison);
    fill_on_cpu(expected.data(), 40, seed_of(left, call));
    EXPECT_TRUE(to.holds(expected));
  }
}

TEST_F(MpiRequests, OneCompletesWhileTheStreamStillWaitsForAnother) {
  const Buffer from(700000, seed_of(rank));
  const Buffer first(from.size);
  const Buffer second(from.size);
  MPIX_Queue by_cpu = MPIX_QUEUE_NULL;
  OK(MPIX_Create_queue(MPIX_STREAM_CPU, &by_cpu));
  MPI_Request request = MPI_REQUEST_NULL;
  OK(receive(first, left, 0, &request));
  OK(receive(second, left, 1));
  OK(send(from, right, 0));
  OK(MPIX_Enqueue_start(queue));
  if (has_streams()) OK(MPIX_Enqueue_wait(queue));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));

  const Bytes late = pattern(from.size, seed_of(rank, 1));
  OK(MPIX_Enqueue_send(late.data(), static_cast<int>(late.size()), MPI_BYTE, right, 1, comm, by_cpu,
                       &request));
  OK(MPI_Request_free(&request));
  OK(MPIX_Enqueue_start(by_cpu));
  OK(MPIX_Enqueue_wait(by_cpu));
  OK(MPIX_Enqueue_wait(queue));
  finish(stream);
  EXPECT_TRUE(first.holds(seed_of(left)));
  EXPECT_TRUE(second.holds(seed_of(left, 1)));
  OK(MPIX_Free_queue(by_cpu));
}

TEST_F(MpiRequests, OfTheNullProcessGiveAnEmptyStatus) {
  const Buffer to(8);
  MPI_Request request = MPI_REQUEST_NULL;
  OK(receive(to, MPI_PROC_NULL, 5, &request));
  run();
  MPI_Status status{};
  int done = 0;
  OK(MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE));
  EXPECT_NE(done, 0);
  OK(MPI_Wait(&request, &status));
  int count = -1;
  MPI_Get_count(&status, MPI_BYTE, &count);
  EXPECT_EQ(count, 0);
  EXPECT_EQ(status.MPI_SOURCE, MPI_PROC_NULL);
  EXPECT_EQ(status.MPI_TAG, MPI_ANY_TAG);
  EXPECT_TRUE(to.holds(kPoison));
}

}  // namespace
}  // namespace wv::test
