#include <array>
#include <cstring>

#include "mpi/rig.hpp"

namespace wv::test {
namespace {

class MpiWindows : public Rig {
 protected:
  MpiWindows() {
    MPI_Comm_group(comm, &everyone);
    MPI_Group_incl(everyone, 1, &left, &from_left);
    MPI_Group_incl(everyone, 1, &right, &to_right);
  }
  ~MpiWindows() override {
    if (window != MPI_WIN_NULL) OK(MPI_Win_free(&window));
    for (MPI_Group* group : {&everyone, &from_left, &to_right}) MPI_Group_free(group);
  }

  void expose(const Buffer& buffer) {
    OK(MPI_Win_create(buffer.bytes, static_cast<MPI_Aint>(buffer.size), 8, MPI_INFO_NULL, comm,
                      &window));
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
  }

  MPI_Win window = MPI_WIN_NULL;
  MPI_Group everyone = MPI_GROUP_NULL;
  MPI_Group from_left = MPI_GROUP_NULL;
  MPI_Group to_right = MPI_GROUP_NULL;
};

TEST_F(MpiWindows, DeferPutsToTheCompleteAndShowThemAfterTheWait) {
  constexpr int kSteps = 40;
  constexpr int kWords = 600;
  const Buffer out(8 * kWords);
  const Buffer in(8 * kWords, seed_of(rank));
  const Buffer kept(8 * kWords);
  expose(in);
  for (int step = 0; step < kSteps; ++step) {
    add_one(kept, in);
    OK(MPIX_Win_post_stream(from_left, window, stream));
    OK(MPI_Win_start(to_right, MPIX_MODE_STREAM, window));
    OK(MPI_Put(out.bytes, 1, MPI_DOUBLE, right, 0, 1, MPI_DOUBLE, window));
    OK(MPI_Put(out.bytes + 8, kWords - 1, MPI_DOUBLE, right, 1, kWords - 1, MPI_DOUBLE, window));
    add_one(out, kept);
    OK(MPIX_Win_complete_stream(window, stream));
    OK(MPIX_Win_wait_stream(window, stream));
  }
  finish(stream);
  Bytes expected(in.size);
  for (std::size_t i = 0; i < kWords; ++i) {
    const std::uint64_t word =
        pattern_word(seed_of((rank + kSteps * (ranks - 1)) % ranks), i) + 2 * kSteps;
    std::memcpy(&expected[8 * i], &word, 8);
  }
  EXPECT_TRUE(in.holds(expected));
}

TEST_F(MpiWindows, TakeStridedAndLongPutsFromEveryRankButNoneBeforeThePost) {
  constexpr int kLong = 100000;
  const std::size_t size = 8 * (kLong + 100 * static_cast<std::size_t>(ranks));
  const Buffer from(size, seed_of(rank));
  const Buffer to(size);
  expose(to);
  MPI_Datatype sparse = vector(100, 1, 3, MPI_DOUBLE);
  MPI_Datatype column = vector(100, 1, ranks, MPI_DOUBLE);
  OK(MPI_Win_start(everyone, MPIX_MODE_STREAM, window));
  for (int peer = 0; peer < ranks; ++peer) {
    OK(MPI_Put(from.bytes, 1, sparse, peer, kLong + rank, 1, column, window));
  }
  OK(MPI_Put(from.bytes, 1, sparse, MPI_PROC_NULL, 0, 1, column, window));
  OK(MPIX_Win_complete_stream(window, stream));
  finish(stream);
  MPI_Barrier(comm);
  EXPECT_TRUE(to.holds(kPoison));
  OK(MPIX_Win_post_stream(everyone, window, stream));
  OK(MPIX_Win_wait_stream(window, stream));

  OK(MPIX_Win_post_stream(everyone, window, stream));
  OK(MPI_Win_start(everyone, MPIX_MODE_STREAM, window));
  OK(MPI_Put(from.bytes, kLong, MPI_DOUBLE, right, 0, kLong, MPI_DOUBLE, window));
  OK(MPIX_Win_complete_stream(window, stream));
  OK(MPIX_Win_wait_stream(window, stream));
  finish(stream);

  Bytes expected = pattern(size, kPoison);
  fill_on_cpu(expected.data(), 8 * kLong, seed_of(left));
  for (int peer = 0; peer < ranks; ++peer) {
    copy_as_mpi(expected, {column, 1, 8 * static_cast<std::size_t>(kLong + peer)},
                pattern(4096, seed_of(peer)), {sparse});
  }
  EXPECT_TRUE(to.holds(expected));
}

TEST_F(MpiWindows, HaveEpochsOnSeveralStreamsAtOnce) {
  if (!has_streams()) GTEST_SKIP() << "a CPU's wait blocks";
  const std::array streams{stream, make_stream()};
  const Buffer from(8192, seed_of(rank));
  const Buffer to(8192);
  expose(to);
  for (int epoch = 0; epoch < 8; ++epoch) {
    void* on = streams[epoch % 2];
    OK(MPIX_Win_post_stream(from_left, window, on));
    OK(MPI_Win_start(to_right, MPIX_MODE_STREAM, window));
    OK(MPI_Put(from.bytes + 1024 * epoch, 1024, MPI_BYTE, right, 128 * epoch, 1024, MPI_BYTE,
               window));
    OK(MPIX_Win_complete_stream(window, on));
    EXPECT_TRUE(
        is_error(MPIX_Win_wait_stream(window, streams[1 - epoch % 2]), MPI_ERR_ARG, "same stream"));
    OK(MPIX_Win_wait_stream(window, on));
  }
  for (void* on : streams) finish(on);
  EXPECT_TRUE(to.holds(seed_of(left)));
}

TEST_F(MpiWindows, KeepTheirOrdinaryEpochs) {
  int* word = nullptr;
  // MPICH 4.0 misplaces puts into a window of 4 bytes.
  OK(MPI_Win_allocate(64, sizeof(int), MPI_INFO_NULL, comm, &word, &window));
  OK(MPI_Win_post(from_left, 0, window));
  OK(MPI_Win_start(to_right, 0, window));
  OK(MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, window));
  OK(MPI_Win_complete(window));
  OK(MPI_Win_wait(window));
  EXPECT_EQ(*word, left);

  OK(MPIX_Win_post_stream(to_right, window, stream));
  OK(MPI_Win_start(from_left, MPIX_MODE_STREAM, window));
  OK(MPI_Put(&rank, 1, MPI_INT, left, 0, 1, MPI_INT, window));
  OK(MPIX_Win_complete_stream(window, stream));
  OK(MPIX_Win_wait_stream(window, stream));
  finish(stream);
  EXPECT_EQ(*word, right);
}

TEST_F(MpiWindows, RefuseWhatDoesNotFitTheirEpochs) {
  const Buffer memory(64);
  expose(memory);
  const auto put = [&](int count, int target, MPI_Aint at, int room) {
    return MPI_Put(memory.bytes, count, MPI_DOUBLE, target, at, room, MPI_DOUBLE, window);
  };
  EXPECT_TRUE(is_error(MPIX_Win_wait_stream(window, stream), MPI_ERR_RMA_SYNC, "no start"));
  EXPECT_TRUE(is_error(MPIX_Win_complete_stream(window, stream), MPI_ERR_RMA_SYNC, "no start"));
  EXPECT_TRUE(is_error(MPIX_Win_wait_stream(MPI_WIN_NULL, stream), MPI_ERR_WIN, "not supported"));
  OK(MPIX_Win_post_stream(from_left, window, stream));
  EXPECT_TRUE(
      is_error(MPIX_Win_post_stream(from_left, window, stream), MPI_ERR_RMA_SYNC, "already"));
  EXPECT_TRUE(is_error(MPI_Win_wait(window), MPI_ERR_RMA_SYNC, "MPIX_Win_wait_stream"));
  OK(MPI_Win_start(to_right, MPIX_MODE_STREAM, window));
  EXPECT_TRUE(is_error(put(2, right, 7, 2), MPI_ERR_RMA_RANGE, "outside"));
  EXPECT_TRUE(is_error(put(1, right, -1, 1), MPI_ERR_RMA_RANGE, "outside"));
  EXPECT_TRUE(is_error(put(1, right, MPI_Aint{1} << 61, 1), MPI_ERR_RMA_RANGE, "outside"));
  EXPECT_TRUE(is_error(put(2, right, 0, 1), MPI_ERR_TRUNCATE, "truncated"));
  EXPECT_TRUE(is_error(put(1, rank, 0, 1), MPI_ERR_RMA_SYNC, "not in the group"));
  EXPECT_TRUE(is_error(MPI_Get(memory.bytes, 1, MPI_INT, right, 0, 1, MPI_INT, window),
                       MPI_ERR_UNSUPPORTED_OPERATION, "MPI_Get: this call is not supported"));
  MPI_Request request = MPI_REQUEST_NULL;
  EXPECT_TRUE(is_error(MPI_Rput(memory.bytes, 1, MPI_INT, right, 0, 1, MPI_INT, window, &request),
                       MPI_ERR_UNSUPPORTED_OPERATION, "MPI_Rput"));
  EXPECT_TRUE(is_error(MPI_Win_lock_all(0, window), MPI_ERR_RMA_SYNC, "stream epoch"));
  EXPECT_TRUE(is_error(MPI_Win_fence(0, window), MPI_ERR_RMA_SYNC, "stream epoch"));
  EXPECT_TRUE(is_error(MPI_Win_complete(window), MPI_ERR_RMA_SYNC, "MPIX_Win_complete_stream"));
  EXPECT_TRUE(is_error(MPI_Win_free(&window), MPI_ERR_RMA_SYNC, "work pending"));
  OK(MPIX_Win_complete_stream(window, stream));
  OK(MPIX_Win_wait_stream(window, stream));
  finish(stream);
  EXPECT_TRUE(memory.holds(kPoison));
}

}  // namespace
}  // namespace wv::test
