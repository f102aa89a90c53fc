// What holds for every medium, every caller and every kind of memory.
#include <cstring>

#include "storage/scene.hpp"

namespace wv::test {
namespace {

struct Cut {
  std::uint64_t offset;
  std::uint64_t size;
  std::size_t skew;  ///< Of the memory.
};
constexpr auto kCuts = std::to_array<Cut>({{0, 0, 0},
                                           {0, 1, 0},
                                           {511, 2, 3},
                                           {4096, 4096, 0},
                                           {8192, 8192, 1},
                                           {4095, 32768, 16},
                                           {32767, 32769, 5},
                                           {0, 4 * Scene::kPiece, 0},
                                           {13, Scene::kSize - 13, 9},
                                           {Scene::kSize - 1, 1, 15}});

TEST_P(Transfers, ReadAtAnyOffsetSizeAndAlignmentAndTouchNothingElse) {
  const Bytes before = noise(kSize + 64, 2);
  for (const Way& way : ways()) {
    std::byte* memory = upload(way.memory, before);
    for (const auto [offset, size, skew] : kCuts) {
      SCOPED_TRACE(testing::Message() << way << ": " << size << " bytes at " << offset);
      const IoResult result = run(way.caller, IoKind::read, memory + skew, size, offset);
      ASSERT_TRUE(ended(result, IoStatus::ok, size));
      const bool may_use_cufile = way.caller <= Caller::batch && way.memory == MemoryKind::gpu;
      if (size != 0) {
        ASSERT_EQ(result.route, may_use_cufile ? file_->info().gpu_route : file_->info().route);
      }
      Bytes wanted = before;
      std::memcpy(&wanted[skew], &contents_[offset], size);
      ASSERT_TRUE(same(download(memory, before.size()), wanted));
      rig_->copy(memory, before.data(), before.size());
    }
  }
}

TEST_P(Transfers, WriteAtAnyOffsetSizeAndAlignmentAndLeaveTheNeighboursAlone) {
  std::uint64_t seed = 2;
  for (const Way& way : ways()) {
    const Bytes source = noise(kSize + 64, ++seed);
    std::byte* memory = upload(way.memory, source);
    for (const auto [offset, size, skew] : kCuts) {
      SCOPED_TRACE(testing::Message() << way << ": " << size << " bytes at " << offset);
      ASSERT_TRUE(
          ended(run(way.caller, IoKind::write, memory + skew, size, offset), IoStatus::ok, size));
      std::memcpy(&contents_[offset], &source[skew], size);
      ASSERT_TRUE(same(read_whole(path_), contents_));
    }
  }
}

TEST_P(Transfers, ManyAtOnceThatShareBlocksAllLandAndAreReadBack) {
  constexpr std::size_t kEach = 37;
  const std::size_t count = setting_.cuda ? 1500 : 150;
  std::uint64_t seed = 2;
  for (const Way& way : ways()) {
    if (way.caller == Caller::cpu || way.caller == Caller::stream) continue;  // They go in turn.
    SCOPED_TRACE(way);
    const Bytes source = noise(count * kEach, ++seed);
    for (const IoKind kind : {IoKind::write, IoKind::read}) {
      std::byte* memory = upload(way.memory, kind == IoKind::write ? source : Bytes(source.size()));
      std::vector<IoRequest> requests;
      for (std::size_t i = 0; i < count; ++i) {
        const std::size_t at = i * 7 % count * kEach;
        requests.push_back({nullptr, kind, memory + at, kEach, 100 + at});
      }
      for (const IoResult& result : start(way.caller, requests)()) {
        ASSERT_TRUE(ended(result, IoStatus::ok, kEach));
      }
      ASSERT_TRUE(same(download(memory, source.size()), source));
    }
    std::memcpy(&contents_[100], source.data(), source.size());
    ASSERT_TRUE(same(read_whole(path_), contents_));
  }
}

TEST_P(Transfers, TheEndOfTheFileGivesTheExactCount) {
  EXPECT_EQ(file_->size(), kSize);
  const Bytes before = noise(2 * kSize, 2);
  for (const Way& way : ways()) {
    for (const std::uint64_t offset :
         std::to_array<std::uint64_t>({5, 5 * kPiece, kSize - 1, kSize, kMaxIoOffset})) {
      SCOPED_TRACE(testing::Message() << way << " at " << offset);
      std::byte* memory = upload(way.memory, before);
      const std::uint64_t left = kSize - std::min<std::uint64_t>(kSize, offset);
      ASSERT_TRUE(ended(run(way.caller, IoKind::read, memory, before.size(), offset),
                        IoStatus::end_of_file, left));
      Bytes wanted = before;
      std::memcpy(wanted.data(), contents_.data() + kSize - left, left);
      ASSERT_TRUE(same(download(memory, before.size()), wanted));
    }
  }
}

TEST_P(Transfers, AFileThatIsOpenForReadingRefusesWrites) {
  file_ = open_file(false);
  for (const Way& way : ways()) {
    std::byte* memory = upload(way.memory, noise(4096, 2));
    EXPECT_TRUE(ended(run(way.caller, IoKind::write, memory, 4096, 0), IoStatus::read_only, 0))
        << way;
  }
  EXPECT_TRUE(same(read_whole(path_), contents_));
}

TEST_P(Transfers, AGraphKeepsStreamOrderAtEveryReplay) {
  constexpr std::size_t kBytes = 70'001;
  std::byte* first = rig_->allocate(MemoryKind::gpu, kBytes);
  std::byte* second = rig_->allocate(MemoryKind::gpu, kBytes);
  auto* results =
      reinterpret_cast<IoResult*>(rig_->allocate(MemoryKind::pinned, 3 * sizeof(IoResult)));
  const auto replay = rig_->capture([&] {
    const StreamFile ordered = file_->on(rig_->stream());
    ordered.read(first, kBytes, 3, &results[0]);
    rig_->enqueue_copy(second, first, kBytes);
    ordered.write(second, kBytes, 100'000, &results[1]);
    ordered.flush(&results[2]);
  });
  for (std::uint64_t seed = 2; seed < 5; ++seed) {
    write_whole(path_, contents_ = noise(kSize, seed));
    std::fill_n(results, 3, IoResult());
    replay();
    rig_->finish();
    EXPECT_TRUE(ended(results[0], IoStatus::ok, kBytes));
    EXPECT_TRUE(ended(results[1], IoStatus::ok, kBytes));
    EXPECT_TRUE(ended(results[2], IoStatus::ok, 0));
    std::memcpy(&contents_[100'000], &contents_[3], kBytes);
    ASSERT_TRUE(same(read_whole(path_), contents_));
  }
}

INSTANTIATE_TEST_SUITE_P(Emulated, Transfers,
                         testing::Values(Setting{Medium::cached}, Setting{Medium::threads},
                                         Setting{Medium::direct}, Setting{Medium::remote}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace wv::test
