#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "mpi/rig.hpp"
#include "support/emulated_gpu.hpp"

namespace wv::test {
namespace {

class MpiMessages : public Rig {
 protected:
  static constexpr std::size_t kRoom = 1 << 16;

  /// Round the ring, between buffers of `room` bytes. Nothing else in them may change.
  void check_exchange(const Layout& sent, const Layout& received, std::size_t room = kRoom) {
    const Buffer from(room, seed_of(rank));
    const Buffer to(room);
    OK(MPIX_Enqueue_recv(to.bytes + received.offset, received.count, received.type, left, 0, comm,
                         queue, nullptr));
    OK(MPIX_Enqueue_send(from.bytes + sent.offset, sent.count, sent.type, right, 0, comm, queue,
                         nullptr));
    run();
    Bytes expected = pattern(room, kPoison);
    copy_as_mpi(expected, received, pattern(room, seed_of(left)), sent);
    EXPECT_TRUE(to.holds(expected));
  }
};

TEST_F(MpiMessages, ArriveWholeAtAnySizeAndAlignment) {
  for (const int size : {0, 1, 7, 8, 2049, 8196, 32769, 262144, 262145, 3000000}) {
    SCOPED_TRACE(size);
    const std::size_t shift = size % 8 == 0 ? 8 : size % 8;
    check_exchange({MPI_BYTE, size, shift}, {MPI_BYTE, size + 16, 2 * shift}, size + 64);
  }
}

TEST_F(MpiMessages, FollowTheirDatatypes) {
  const Layout doubles{MPI_DOUBLE, 60};
  MPI_Datatype column = vector(20, 3, 7, MPI_DOUBLE);
  check_exchange({column}, doubles);
  check_exchange(doubles, {column});
  check_exchange({column, 20}, {vector(1200, 1, 2, MPI_DOUBLE)});
  check_exchange({vector(20, 3, -7, MPI_DOUBLE), 1, 4096}, doubles);
  check_exchange({vector(3001, 3, 5, MPI_CHAR), 1, 1}, {vector(3, 3001, 3002, MPI_CHAR), 1, 3});
  check_exchange({vector(3, 2, 4, vector(5, 1, 3, MPI_INT)), 2}, {MPI_INT, 60, 4});
  check_exchange({vector(0, 3, 7, MPI_DOUBLE)}, doubles);
  check_exchange({MPI_DOUBLE_INT, 50}, {MPI_DOUBLE_INT, 50});

  MPI_Datatype odd =
      type_from([](auto* type) { MPI_Type_create_hvector(30, 2, 11, MPI_SHORT, type); });
  check_exchange({odd}, {MPI_SHORT, 60});
  MPI_Datatype transposing = type_from([&](auto* type) {
    MPI_Type_create_resized(vector(8, 1, 8, MPI_FLOAT), 0, sizeof(float), type);
  });
  check_exchange({MPI_FLOAT, 64}, {transposing, 8});
  MPI_Datatype twice = type_from([&](auto* type) { MPI_Type_contiguous(2, column, type); });
  check_exchange({type_from([&](auto* type) { MPI_Type_dup(twice, type); })}, {MPI_DOUBLE, 120});

  for (const int order : {MPI_ORDER_C, MPI_ORDER_FORTRAN}) {
    check_exchange({subarray({9, 10, 11}, {3, 4, 5}, {1, 2, 3}, order, MPI_DOUBLE), 2},
                   {subarray({4, 5, 6, 7}, {2, 3, 4, 5}, {2, 1, 0, 1}, order, MPI_DOUBLE)});
  }
  check_exchange({vector(100000, 1, 2, MPI_INT)}, {vector(50000, 2, 3, MPI_INT)}, 1 << 20);
}

TEST_F(MpiMessages, OutliveTheirDatatypeAndCommunicator) {
  const Buffer from(64, seed_of(rank));
  const Buffer to(64);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_contiguous(64, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  MPI_Comm other = MPI_COMM_NULL;
  MPI_Comm_dup(comm, &other);
  OK(MPIX_Enqueue_send(from.bytes, 1, type, right, 0, other, queue, nullptr));
  OK(MPIX_Enqueue_recv(to.bytes, 1, type, left, 0, other, queue, nullptr));
  MPI_Type_free(&type);
  MPI_Comm_free(&other);
  run();
  EXPECT_TRUE(to.holds(seed_of(left)));
}

TEST_F(MpiMessages, MatchByCommunicatorSourceAndTagAndDoNotOvertake) {
  if (rank == 0) {  // A child that only one rank makes must not upset how later ones are named.
    MPI_Group self = MPI_GROUP_NULL;
    MPI_Comm alone = MPI_COMM_NULL;
    MPI_Comm_group(MPI_COMM_SELF, &self);
    MPI_Comm_create_group(comm, self, 0, &alone);
    MPI_Comm_free(&alone);
    MPI_Group_free(&self);
  }
  std::array<MPI_Comm, 5> comms{comm};
  MPI_Comm_dup(comm, &comms[1]);
  MPI_Request duplicating = MPI_REQUEST_NULL;
  MPI_Comm_idup(comm, &comms[2], &duplicating);
  MPI_Wait(&duplicating, MPI_STATUS_IGNORE);
  MPI_Comm_split(comm, 0, rank, &comms[3]);
  MPI_Comm_split(comm, 0, rank, &comms[4]);
  // Of two messages with one envelope the first is long, and would be the later to arrive.
  const auto size_of = [](int number) { return number == 0 ? 300000 : 100 + number; };
  const auto enqueue = [&](bool sends, const Buffer& buffer, int peer, int number) {
    const int size = static_cast<int>(buffer.size);
    MPI_Comm on = comms[number / 4];
    const int tag = number / 2 % 2;
    OK(sends ? MPIX_Enqueue_send(buffer.bytes, size, MPI_BYTE, peer, tag, on, queue, nullptr)
             : MPIX_Enqueue_recv(buffer.bytes, size, MPI_BYTE, peer, tag, on, queue, nullptr));
  };
  constexpr int kCount = 20;
  for (int number = 0; number < kCount; ++number) {
    const Buffer from(size_of(number), seed_of(rank, number));
    for (int peer = 0; peer < ranks; ++peer) enqueue(true, from, peer, number);
  }
  std::vector<std::pair<Buffer, std::uint64_t>> expected;
  for (int peer = ranks - 1; peer >= 0; --peer) {
    for (int backwards = kCount - 1; backwards >= 0; --backwards) {
      const int number = backwards ^ 1;
      expected.emplace_back(Buffer(size_of(number)), seed_of(peer, number));
      enqueue(false, expected.back().first, peer, number);
    }
  }
  run();
  for (const auto& [buffer, seed] : expected) EXPECT_TRUE(buffer.holds(seed));
  for (std::size_t i = 1; i < comms.size(); ++i) MPI_Comm_free(&comms[i]);
}

TEST_F(MpiMessages, ThatComeEarlyWaitForTheStartOfTheirReceive) {
  const Buffer from(1000, seed_of(rank));
  const Buffer to(1000);
  OK(send(from, right, 1));
  run();
  MPI_Request request = MPI_REQUEST_NULL;
  OK(receive(to, left, 1, &request));
  MPI_Barrier(comm);
  int done = 1;
  OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
  EXPECT_EQ(done, 0);
  EXPECT_TRUE(to.holds(kPoison));
  run();
  EXPECT_TRUE(to.holds(seed_of(left)));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

TEST_F(MpiMessages, BeyondTheRoomForEarlyOnesStillArrive) {
  constexpr int kCount = 45;
  constexpr std::size_t kSize = 250000;
  const Buffer last(8, seed_of(0));
  if (rank == 0) {
    const Buffer from(kSize, seed_of(0));
    for (int tag = 0; tag < kCount; ++tag) OK(send(from, 1, tag));
    OK(send(Buffer(0), 1, kCount));
    OK(send(last, 1, kCount + 1));
    run();
  } else if (rank == 1) {
    OK(receive(last, 0, kCount + 1));
    run();
    OK(receive(Buffer(0), 0, kCount));
    std::vector<Buffer> to;
    for (int tag = 0; tag < kCount; ++tag) OK(receive(to.emplace_back(kSize), 0, tag));
    run();
    for (const Buffer& buffer : to) EXPECT_TRUE(buffer.holds(seed_of(0)));
  }
}

TEST_F(MpiMessages, KeepStreamOrderThroughALoopThatIsNeverSynchronised) {
  constexpr int kSteps = 100;
  constexpr std::size_t kWords = 1500;
  const Buffer out(8 * kWords);
  const Buffer in(8 * kWords, seed_of(rank));
  for (int step = 0; step < kSteps; ++step) {
    add_one(out, in);
    OK(receive(in, left, 0));
    OK(send(out, right, 0));
    OK(MPIX_Enqueue_start(queue));
    OK(MPIX_Enqueue_wait(queue));
  }
  finish(stream);
  Bytes expected(in.size);
  for (std::size_t i = 0; i < kWords; ++i) {
    const std::uint64_t word =
        pattern_word(seed_of((rank + kSteps * (ranks - 1)) % ranks), i) + kSteps;
    std::memcpy(&expected[8 * i], &word, 8);
  }
  EXPECT_TRUE(in.holds(expected));
}

TEST_F(MpiMessages, AWaitHoldsItsOwnStreamAndNotTheHost) {
  if (!has_streams()) GTEST_SKIP() << "a CPU queue's wait blocks";
  const Buffer from(64, seed_of(rank));
  const Buffer gate(64);
  const Buffer to(64);
  void* other_stream = make_stream();
  MPIX_Queue other = MPIX_QUEUE_NULL;
  OK(MPIX_Create_queue(other_stream, &other));
  OK(receive(gate, rank, 0));
  OK(MPIX_Enqueue_start(queue));
  OK(MPIX_Enqueue_wait(queue));
  MPI_Request behind = MPI_REQUEST_NULL;
  OK(send(gate, right, 1, &behind));
  OK(receive(to, left, 1));
  OK(MPIX_Enqueue_start(queue));
  OK(MPIX_Enqueue_wait(queue));
  MPI_Barrier(comm);
  int done = 1;
  OK(MPI_Test(&behind, &done, MPI_STATUS_IGNORE));
  EXPECT_EQ(done, 0);

  OK(MPIX_Enqueue_send(from.bytes, 64, MPI_BYTE, rank, 0, comm, other, nullptr));
  OK(MPIX_Enqueue_start(other));
  OK(MPIX_Enqueue_wait(other));
  finish(other_stream);
  finish(stream);
  EXPECT_TRUE(to.holds(seed_of(left)));
  OK(MPI_Wait(&behind, MPI_STATUS_IGNORE));
  OK(MPIX_Free_queue(other));
}

TEST_F(MpiMessages, AWaitServesTheJobsOfOrdinaryQueues) {
  if (!has_streams()) GTEST_SKIP() << "it needs a GPU";
  Nic nic = place().gpu->make_nic(Settings::from_environment());
  const Buffer target(200);
  const Region region = nic.register_memory(target.bytes, target.size);
  Queue looped = nic.create_queue();
  looped.connect(looped.address());
  MPIX_Queue by_cpu = MPIX_QUEUE_NULL;
  OK(MPIX_Create_queue(MPIX_STREAM_CPU, &by_cpu));
  auto* emulated = dynamic_cast<EmulatedGpu*>(place().gpu);
  if (emulated != nullptr) emulated->set_stalled(true);

  OK(receive(Buffer(0), rank, 0));
  OK(MPIX_Enqueue_start(queue));
  OK(MPIX_Enqueue_wait(queue));
  EXPECT_EQ(looped.wait(looped.write_inline(region.remote(), pattern(200, 1).data(), 200)),
            Status::ok);
  OK(MPIX_Enqueue_send(nullptr, 0, MPI_BYTE, rank, 0, comm, by_cpu, nullptr));
  OK(MPIX_Enqueue_start(by_cpu));
  OK(MPIX_Enqueue_wait(by_cpu));
  finish(stream);
  EXPECT_TRUE(target.holds(1));
  if (emulated != nullptr) emulated->set_stalled(false);
  OK(MPIX_Free_queue(by_cpu));
}

TEST_F(MpiMessages, FillTheHaloOfACartesianGrid) {
  constexpr int kSide = 10;
  constexpr std::size_t kSize = sizeof(double) * kSide * kSide * kSide;
  std::array<int, 3> sizes{};
  const std::array<int, 3> periodic{0, 1, 1};
  MPI_Dims_create(ranks, 3, sizes.data());
  MPI_Comm reversed = MPI_COMM_NULL;
  MPI_Comm grid = MPI_COMM_NULL;
  MPI_Comm_split(comm, 0, -rank, &reversed);
  MPI_Cart_create(reversed, 3, sizes.data(), periodic.data(), 1, &grid);
  int own = 0;
  MPI_Comm_rank(grid, &own);

  const auto slab = [&](const std::array<int, 3>& towards, int depth) {
    std::vector<int> lengths;
    std::vector<int> starts;
    for (const int step : towards) {
      lengths.push_back(step == 0 ? kSide - 2 : 1);
      starts.push_back(step == 0 ? 1 : step < 0 ? depth : kSide - 1 - depth);
    }
    return subarray({kSide, kSide, kSide}, lengths, starts, MPI_ORDER_C, MPI_DOUBLE);
  };
  const Buffer cells(kSize, seed_of(own));
  Bytes expected = pattern(kSize, seed_of(own));
  for (int way = 0; way < 27; ++way) {
    if (way == 13) continue;
    const std::array<int, 3> towards{way / 9 - 1, way / 3 % 3 - 1, way % 3 - 1};
    std::array<int, 3> at{};
    MPI_Cart_coords(grid, own, 3, at.data());
    for (int axis = 0; axis < 3; ++axis) at[axis] += towards[axis];
    int peer = MPI_PROC_NULL;
    if (at[0] >= 0 && at[0] < sizes[0]) MPI_Cart_rank(grid, at.data(), &peer);
    OK(MPIX_Enqueue_send(cells.bytes, 1, slab(towards, 1), peer, way, grid, queue, nullptr));
    OK(MPIX_Enqueue_recv(cells.bytes, 1, slab(towards, 0), peer, 26 - way, grid, queue, nullptr));
    if (peer == MPI_PROC_NULL) continue;
    copy_as_mpi(expected, {slab(towards, 0)}, pattern(kSize, seed_of(peer)),
                {slab({-towards[0], -towards[1], -towards[2]}, 1)});
  }
  run();
  EXPECT_TRUE(cells.holds(expected));
  MPI_Comm_free(&grid);
  MPI_Comm_free(&reversed);
}

TEST_F(MpiMessages, UseHostMemoryThatIsFreedAndMappedAgain) {
  constexpr int kSize = 1 << 16;
  for (int round = 0; round < 3; ++round) {
    auto* bytes = static_cast<std::byte*>(
        ::mmap(nullptr, 2 * kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    fill_on_cpu(bytes, kSize, seed_of(rank, round));
    const Buffer relay(kSize);
    OK(MPIX_Enqueue_send(bytes, kSize, MPI_BYTE, right, 0, comm, queue, nullptr));
    OK(receive(relay, left, 0));
    OK(MPIX_Enqueue_start(queue));
    OK(MPIX_Enqueue_wait(queue));
    OK(send(relay, left, 1));
    OK(MPIX_Enqueue_recv(bytes + kSize, kSize, MPI_BYTE, right, 1, comm, queue, nullptr));
    run();
    EXPECT_EQ(std::memcmp(bytes + kSize, bytes, kSize), 0);
    ::munmap(bytes, 2 * kSize);
  }
}

}  // namespace
}  // namespace wv::test
