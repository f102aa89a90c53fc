#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "mpi/rig.hpp"

namespace wv::test {
namespace {

using MpiErrors = Rig;

int handled = MPI_SUCCESS;

// NOLINTNEXTLINE(*-variadic-functions): MPI's signature.
void note_error(MPI_Comm* /*comm*/, int* code, ...) { handled = *code; }

TEST_F(MpiErrors, NameABadArgumentAndLeaveTheQueueWorking) {
  const Buffer buffer(64, seed_of(rank));
  const auto receive_as = [&](int count, MPI_Datatype type, MPI_Comm on) {
    return MPIX_Enqueue_recv(buffer.bytes, count, type, left, 0, on, queue, nullptr);
  };
  EXPECT_TRUE(is_error(receive(buffer, MPI_ANY_SOURCE, 0), MPI_ERR_RANK, "MPI_ANY_SOURCE"));
  EXPECT_TRUE(is_error(receive(buffer, left, MPI_ANY_TAG), MPI_ERR_TAG, "MPI_ANY_TAG"));
  EXPECT_TRUE(is_error(send(buffer, ranks, 0), MPI_ERR_RANK, "no rank"));
  EXPECT_TRUE(is_error(send(buffer, right, -7), MPI_ERR_TAG, "-7"));
  EXPECT_TRUE(is_error(receive_as(-1, MPI_INT, comm), MPI_ERR_COUNT, "count is -1"));
  EXPECT_TRUE(is_error(receive_as(1 << 30, MPI_INT, comm), MPI_ERR_COUNT, "at most"));
  EXPECT_TRUE(is_error(receive_as(1, MPI_DATATYPE_NULL, comm), MPI_ERR_TYPE, "NULL"));
  EXPECT_TRUE(is_error(receive_as(1, MPI_INT, MPI_COMM_NULL), MPI_ERR_COMM, "NULL"));
  EXPECT_TRUE(is_error(MPIX_Enqueue_send(nullptr, 1, MPI_INT, right, 0, comm, queue, nullptr),
                       MPI_ERR_BUFFER, "null"));
  EXPECT_TRUE(is_error(MPIX_Enqueue_start(MPIX_QUEUE_NULL), MPI_ERR_ARG, "null"));
  EXPECT_TRUE(is_error(MPIX_Create_queue(stream, nullptr), MPI_ERR_ARG, "null"));

  const std::array<int, 2> lengths{1, 2};
  const std::array<int, 2> offsets{0, 5};
  MPI_Datatype indexed = type_from(
      [&](auto* type) { MPI_Type_indexed(2, lengths.data(), offsets.data(), MPI_INT, type); });
  EXPECT_TRUE(is_error(receive_as(1, indexed, comm), MPI_ERR_TYPE, "indexed"));
  EXPECT_TRUE(is_error(receive_as(1, vector(2, 1, 2, indexed), comm), MPI_ERR_TYPE, "indexed"));
  EXPECT_TRUE(is_error(receive_as(1, MPI_SHORT_INT, comm), MPI_ERR_TYPE, "gap"));
  MPI_Datatype deep = MPI_BYTE;
  for (int level = 0; level < 5; ++level) deep = vector(2, 1, 3, deep);
  EXPECT_TRUE(is_error(receive_as(1, deep, comm), MPI_ERR_TYPE, "levels"));

  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Comm_split(comm, rank % 2, rank, &half);
  MPI_Intercomm_create(half, 0, comm, 1 - rank % 2, 0, &inter);
  MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
  EXPECT_TRUE(is_error(receive_as(1, MPI_INT, inter), MPI_ERR_COMM, "intercommunicators"));
  MPI_Comm_free(&inter);
  MPI_Comm_free(&half);

  const Buffer to(64);
  OK(send(buffer, right, 0));
  OK(receive(to, left, 0));
  run();
  EXPECT_TRUE(to.holds(seed_of(left)));
}

TEST_F(MpiErrors, GoToTheHandlerOfTheirCommunicator) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(note_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  receive(Buffer(8), MPI_ANY_SOURCE, 0);
  EXPECT_TRUE(is_error(handled, MPI_ERR_RANK, "MPIX_Enqueue_recv"));

  MPI_Request request = MPI_REQUEST_NULL;
  OK(send(Buffer(16), rank, 0));
  OK(receive(Buffer(8), rank, 0, &request));
  run();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(is_error(handled, MPI_ERR_TRUNCATE, "MPI_Wait"));
}

TEST_F(MpiErrors, ATruncatedReceiveFailsAloneAndWritesNothingPastItsEnd) {
  for (const int size : {100, 400000}) {
    const Buffer from(size, seed_of(rank));
    const Buffer to(size);
    std::array<MPI_Request, 2> requests{};
    std::array<MPI_Status, 2> statuses{};
    OK(send(from, right, 0, requests.data()));
    OK(MPIX_Enqueue_recv(to.bytes, size / 2, MPI_BYTE, left, 0, comm, queue, &requests[1]));
    run();
    EXPECT_EQ(MPI_Waitall(2, requests.data(), statuses.data()), MPI_ERR_IN_STATUS);
    OK(statuses[0].MPI_ERROR);
    EXPECT_TRUE(is_error(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE, "truncated"));
    Bytes expected = pattern(size, kPoison);
    fill_on_cpu(expected.data(), size / 2, seed_of(left));
    EXPECT_TRUE(to.holds(expected));
  }
}

TEST_F(MpiErrors, ThatNoRequestReportsComeFromTheQueue) {
  OK(send(Buffer(16), right, 0));
  OK(receive(Buffer(8), left, 0));
  OK(MPIX_Enqueue_start(queue));
  int code = MPIX_Enqueue_wait(queue);
  finish(stream);
  if (code == MPI_SUCCESS) code = MPIX_Enqueue_wait(queue);
  EXPECT_TRUE(is_error(code, MPI_ERR_TRUNCATE, "truncated"));

  MPI_Request ignored = MPI_REQUEST_NULL;
  OK(send(Buffer(16), right, 0));
  OK(receive(Buffer(8), left, 0, &ignored));
  run();
  EXPECT_TRUE(is_error(MPIX_Free_queue(queue), MPI_ERR_TRUNCATE, "truncated"));
  EXPECT_TRUE(is_error(MPIX_Free_queue(queue), MPI_ERR_ARG, "freed"));
  queue = MPIX_QUEUE_NULL;
  OK(MPI_Request_free(&ignored));
}

TEST_F(MpiErrors, AWaitNeedsAStartAndAFreeNeedsTheWorkDone) {
  EXPECT_TRUE(is_error(MPIX_Enqueue_wait(queue), MPI_ERR_OTHER, "no start"));
  run();
  const Buffer to(8);
  MPI_Request request = MPI_REQUEST_NULL;
  int index = 0;
  OK(receive(to, rank, 0, &request));
  EXPECT_TRUE(is_error(MPIX_Enqueue_wait(queue), MPI_ERR_OTHER, "no start"));
  EXPECT_TRUE(is_error(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "no start"));
  EXPECT_TRUE(
      is_error(MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "no start"));
  std::array<MPI_Request, 3> mixed = {MPI_REQUEST_NULL, request, MPI_REQUEST_NULL};
  OK(MPI_Send_init(nullptr, 0, MPI_BYTE, rank, 0, comm, mixed.data()));
  OK(MPI_Start(mixed.data()));
  OK(MPI_Recv(nullptr, 0, MPI_BYTE, rank, 0, comm, MPI_STATUS_IGNORE));
  OK(MPI_Waitany(3, mixed.data(), &index, MPI_STATUS_IGNORE));
  EXPECT_EQ(index, 0);
  EXPECT_TRUE(is_error(MPI_Waitany(3, mixed.data(), &index, MPI_STATUS_IGNORE), MPI_ERR_REQUEST,
                       "no start"));
  OK(MPI_Request_free(mixed.data()));
  EXPECT_TRUE(is_error(MPI_Cancel(&request), MPI_ERR_UNSUPPORTED_OPERATION, "not supported"));
  EXPECT_TRUE(is_error(MPIX_Free_queue(queue), MPI_ERR_PENDING, "work pending"));
  OK(MPIX_Enqueue_start(queue));
  EXPECT_TRUE(is_error(MPIX_Free_queue(queue), MPI_ERR_PENDING, "work pending"));
  OK(send(Buffer(8, 1), rank, 0));
  run();
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_TRUE(to.holds(1));
}

TEST_F(MpiErrors, AForgottenStartIsFoundAfterARoundThatOnlyRequestsCompleted) {
  const Buffer from(8, 1);
  const Buffer to(8);
  std::array<MPI_Request, 2> requests{};
  const auto enqueue_a_round = [&] {
    OK(receive(to, rank, 0, requests.data()));
    OK(send(from, rank, 0, &requests[1]));
  };
  enqueue_a_round();
  OK(MPIX_Enqueue_start(queue));
  OK(MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE));
  enqueue_a_round();
  EXPECT_TRUE(is_error(MPIX_Enqueue_wait(queue), MPI_ERR_OTHER, "no start"));

  // What is enqueued while a round runs may be meant for the next start.
  OK(MPIX_Enqueue_start(queue));
  std::array<MPI_Request, 2> running = requests;
  enqueue_a_round();
  OK(MPI_Waitall(2, running.data(), MPI_STATUSES_IGNORE));
  OK(MPIX_Enqueue_wait(queue));
  run();
  OK(MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE));
  EXPECT_TRUE(to.holds(1));
}

TEST_F(MpiErrors, RefuseAGraphCaptureAndGpuMemoryOutOfReach) {
  if (!has_streams()) GTEST_SKIP() << "it needs a GPU";
  const Buffer buffer(8);
  int code = MPI_SUCCESS;
  place().gpu->capture(static_cast<CudaStream>(stream), [&] {
    add_one(buffer, buffer);
    code = MPIX_Enqueue_start(queue);
  });
  EXPECT_TRUE(is_error(code, MPI_ERR_OTHER, "graph"));
  EXPECT_TRUE(
      is_error(MPIX_Enqueue_send(buffer.bytes, 1 << 30, MPI_BYTE, 0, 0, comm, queue, nullptr),
               MPI_ERR_BUFFER, "runs past"));
  MPIX_Queue by_cpu = MPIX_QUEUE_NULL;
  OK(MPIX_Create_queue(MPIX_STREAM_CPU, &by_cpu));
  EXPECT_TRUE(is_error(MPIX_Enqueue_send(buffer.bytes, 8, MPI_BYTE, 0, 0, comm, by_cpu, nullptr),
                       MPI_ERR_BUFFER, "GPU memory"));
  OK(MPIX_Free_queue(by_cpu));
}

/// Each of these needs a job of its own, with short timeouts.
class Lost : public Rig {
 protected:
  /// Many steps round the ring, of which the first fails. Returns the last request's code.
  int run_ring() {
    const Buffer from(64);
    const Buffer to(64);
    std::array<MPI_Request, 100> requests{};
    for (std::size_t i = 0; i < requests.size(); i += 2) {
      OK(send(from, right, 0, &requests[i]));
      OK(receive(to, left, 0, &requests[i + 1]));
      OK(MPIX_Enqueue_start(queue));
      OK(MPIX_Enqueue_wait(queue));
    }
    finish(stream);
    const int code = MPI_Wait(&requests.back(), MPI_STATUS_IGNORE);
    MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
    return code;
  }
};

TEST_F(Lost, AMessageThatNeverComesTimesOut) {
  if (rank != 1) return;
  EXPECT_TRUE(is_error(run_ring(), MPI_ERR_OTHER, "timeout: waited"));
}

TEST_F(Lost, ManyTruncationsDoNotHideAReceiveThatTimesOut) {
  const Buffer from(16);
  const Buffer to(8);
  for (int i = 0; i < 100; ++i) {
    OK(send(from, rank, 0));
    OK(receive(to, rank, 0));
  }
  OK(receive(to, rank, 1));
  OK(MPIX_Enqueue_start(queue));
  int code = MPIX_Enqueue_wait(queue);
  finish(stream);
  if (has_streams()) code = MPIX_Enqueue_wait(queue);
  EXPECT_TRUE(is_error(code, MPI_ERR_OTHER, "timeout: waited"));
}

/// Rank 0 has started nothing yet, so its ring fills. The next test uses that link again.
TEST_F(Lost, ASendThatFindsNoRoomTimesOut) {
  if (rank != 1) return;
  for (int i = 0; i < 40'000; ++i) {
    OK(MPIX_Enqueue_send(nullptr, 0, MPI_BYTE, 0, 0, comm, queue, nullptr));
  }
  OK(MPIX_Enqueue_start(queue));
  int code = MPIX_Enqueue_wait(queue);
  finish(stream);
  if (has_streams()) code = MPIX_Enqueue_wait(queue);
  EXPECT_TRUE(is_error(code, MPI_ERR_OTHER, "timeout: waited"));
}

TEST_F(Lost, AWindowPassesNothingOnAfterAnEpochTimesOut) {
  const Buffer from(8, 1);
  const Buffer to(8);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(to.bytes, 8, 1, MPI_INFO_NULL, comm, &window);
  MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
  MPI_Group everyone = MPI_GROUP_NULL;
  MPI_Group other = MPI_GROUP_NULL;
  MPI_Comm_group(comm, &everyone);
  MPI_Group_incl(everyone, 1, &right, &other);

  if (rank == 0) MPI_Barrier(comm);
  OK(MPIX_Win_post_stream(other, window, stream));
  int code = MPIX_Win_wait_stream(window, stream);
  if (rank == 1) {
    OK(MPI_Win_start(other, MPIX_MODE_STREAM, window));
    OK(MPI_Put(from.bytes, 8, MPI_BYTE, 0, 0, 8, MPI_BYTE, window));
    code = std::max(code, MPIX_Win_complete_stream(window, stream));
  }
  finish(stream);
  if (rank == 1) MPI_Barrier(comm);
  EXPECT_TRUE(to.holds(kPoison));
  code = std::max(code, MPI_Win_free(&window));
  EXPECT_TRUE(is_error(code, MPI_ERR_OTHER, rank == 1 ? "timeout: waited" : "rank 1"));
  if (window != MPI_WIN_NULL) OK(MPI_Win_free(&window));
  MPI_Group_free(&other);
  MPI_Group_free(&everyone);
}

/// The survivors cannot finalise MPI, so they just exit.
TEST_F(Lost, ADeadRankReleasesItsNeighbourAndThenTheOthers) {
  OK(send(Buffer(8), right, 1));
  OK(receive(Buffer(8), left, 1));
  run();
  const Buffer farewell(8);
  if (rank != 0) OK(send(farewell, 0, 2));
  for (int peer = 1; rank == 0 && peer < ranks; ++peer) OK(receive(farewell, peer, 2));
  run();
  if (rank == 0) std::raise(SIGKILL);

  const int code = run_ring();
  EXPECT_TRUE(is_error(code, MPI_ERR_OTHER, rank == 1 ? "lost rank 0" : "rank"));
  EXPECT_FALSE(is_error(code, MPI_ERR_OTHER, "timeout: waited"));
  std::fflush(stdout);
  std::_Exit(HasFailure() ? 1 : 0);
}

}  // namespace
}  // namespace wv::test
