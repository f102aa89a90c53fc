// What every caller is told when something goes wrong, and when a flush ends.
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <future>
#include <thread>

#include "base/fail.hpp"
#include "base/refusal.hpp"
#include "storage/scene.hpp"
#include "support/patience.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr IoRequest kFlush{nullptr, IoKind::flush};

TEST_P(Faults, AFlushEndsOnlyAfterFdatasyncHas) {
  for (const Way& way : ways()) {
    if (way.caller == Caller::batch || way.memory != MemoryKind::gpu) continue;
    SCOPED_TRACE(way);
    const SyncGate gate;
    auto flush = std::async(std::launch::async, start(way.caller, {kFlush}));
    EXPECT_TRUE(eventually(SyncGate::is_reached));
    EXPECT_EQ(flush.wait_for(30ms), std::future_status::timeout);
    SyncGate::open();
    EXPECT_TRUE(ended(flush.get().at(0), IoStatus::ok, 0));
  }
}

TEST_P(Faults, AFailedFlushIsNeverForgotten) {
  {
    const SyncGate gate;
    SyncGate::open(EIO);
    EXPECT_TRUE(ended(file_->flush(), IoStatus::io_error, 0));
  }
  const IoResult again = run(Caller::thread, IoKind::flush, nullptr, 0, 0);
  EXPECT_TRUE(ended(again, IoStatus::io_error, 0));
  EXPECT_EQ(again.code, target_ ? 0x280 : EIO);
}

TEST_P(Faults, AKernelStopsAtItsDeadlineAndItsSlotIsNotMistakenLater) {
  constexpr std::size_t kReads = 2000;  // So that nearly every slot is tried.
  const auto read_all = [this, memory = rig_->allocate(MemoryKind::gpu, kReads)] {
    std::vector<IoRequest> requests;
    for (std::size_t i = 0; i < kReads; ++i)
      requests.push_back({nullptr, IoKind::read, memory + i, 1, i});
    for (const IoResult& result : start(Caller::warp, requests)()) {
      ASSERT_TRUE(ended(result, IoStatus::ok, 1));
    }
    ASSERT_TRUE(same(download(memory, kReads), std::span(contents_).first(kReads)));
  };
  const SyncGate gate;
  for (const Caller caller : {Caller::stream, Caller::warp}) {
    EXPECT_TRUE(ended(start(caller, {kFlush}, 20ms)().at(0), IoStatus::timeout, 0));
  }
  read_all();
  SyncGate::open();
  read_all();
}

TEST_P(Faults, AKernelThatWaitsForStorageMovesDataForQueues) {
  Settings settings = options_.settings;
  settings.address = loopback_address();
  settings.path = Path::roce;
  Nic nic = rig_->make_nic(settings);
  Bytes source = noise(20'000, 2);
  std::byte* memory = rig_->allocate(MemoryKind::gpu, source.size());
  const Region from = nic.register_memory(source.data(), source.size());
  const Region to = nic.register_memory(memory, source.size());
  Queue sender = nic.create_queue();
  Queue receiver = nic.create_queue();
  sender.connect(receiver.address());
  receiver.connect(sender.address());

  const SyncGate gate;
  const auto flush = start(Caller::block, {kFlush});
  EXPECT_TRUE(eventually(SyncGate::is_reached));
  EXPECT_EQ(sender.wait(sender.write(to.remote(), from.span()), patience() / 2), Status::ok);
  SyncGate::open();
  EXPECT_TRUE(ended(flush().at(0), IoStatus::ok, 0));
  EXPECT_TRUE(same(download(memory, source.size()), source));
}

TEST_P(Faults, AFileThatMayNotGrowGivesTheExactCount) {
  constexpr std::uint64_t kRoom = 2 * kPiece + 1000;
  const Bytes source = noise(4 * kPiece, 2);
  const std::uint64_t offset = target_ ? kSize - kRoom : kSize;
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  for (const Way& way : ways()) {
    SCOPED_TRACE(way);
    write_whole(path_, contents_);
    std::byte* memory = upload(way.memory, source);
    ASSERT_TRUE(
        run(way.caller, IoKind::read, upload(way.memory, source), 1, 0).ok());  // Starts CUDA.
    const rlimit low{kSize + kRoom, usual.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &low), 0);
    const IoResult result = run(way.caller, IoKind::write, memory, source.size(), offset);
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
    EXPECT_TRUE(ended(result, IoStatus::no_space, kRoom));
    const Bytes found = read_whole(path_);
    EXPECT_TRUE(same(std::span(found).subspan(offset), std::span(source).first(kRoom)));
  }
}

TEST_P(Faults, AFileThatHasShrunkIsNeverReadAsZeros) {
  std::filesystem::resize_file(path_, 2 * kPiece + 100);
  if (target_) {
    EXPECT_TRUE(ended(file_->write(contents_.data(), 512, 4 * kPiece), IoStatus::io_error, 0));
  }
  for (const Way& way : ways()) {
    const IoResult result = run(way.caller, IoKind::read, upload(way.memory, contents_), kSize, 0);
    EXPECT_TRUE(target_ ? ended(result, IoStatus::io_error, 2 * kPiece)
                        : ended(result, IoStatus::end_of_file, 2 * kPiece + 100))
        << way;
  }
}

TEST_P(Faults, BadRequestsFailAlone) {
  std::byte* memory = rig_->allocate(MemoryKind::gpu, 4096);
  const std::vector<IoRequest> requests{{nullptr, IoKind::read, nullptr, 1, 0},
                                        {nullptr, IoKind::read, memory, kMaxIoSize + 1, 0},
                                        {nullptr, IoKind::write, memory, 1, ~std::uint64_t{0}},
                                        {nullptr, IoKind::read, memory, 4096, 0}};
  for (const Caller caller : {Caller::cpu, Caller::batch, Caller::warp}) {
    const std::vector<IoResult> results = start(caller, requests)();
    EXPECT_TRUE(ended(results[0], IoStatus::bad_address, 0));
    EXPECT_TRUE(ended(results[1], IoStatus::too_large, 0));
    EXPECT_TRUE(ended(results[2], IoStatus::too_large, 0));
    EXPECT_TRUE(ended(results[3], IoStatus::ok, 4096));
  }
  EXPECT_TRUE(ended(file_->read(memory, 1ULL << 36, 0), IoStatus::bad_address, 0));

  auto* result = reinterpret_cast<IoResult*>(memory);
  const StreamFile ordered = file_->on(rig_->stream());
  EXPECT_THAT(refusal([&] { ordered.read(contents_.data(), 1, 0, result); }), HasSubstr("pin it"));
  EXPECT_THAT(refusal([&] { ordered.read(memory, 1, 0, nullptr); }), HasSubstr("result"));
  EXPECT_THAT(refusal([&] { ordered.read(memory, kMaxIoSize + 1, 0, result); }),
              HasSubstr("1 TiB"));
}

TEST_P(Faults, AKernelFindsAClosedFileClosedThoughAnotherHasOpened) {
  const DeviceFile stale = file_->device();
  file_.reset();
  file_ = open_file(true);
  file_->device();
  auto* request = new (rig_->allocate(MemoryKind::pinned, sizeof(IoRequest))) IoRequest(kFlush);
  auto* result = new (rig_->allocate(MemoryKind::pinned, sizeof(IoResult))) IoResult;
  for (const auto& [file, status] :
       {std::pair(stale, IoStatus::closed), std::pair(DeviceFile(), IoStatus::invalid_argument)}) {
    rig_->start(Caller::warp, file, {request, 1}, result, {});
    rig_->finish();
    EXPECT_TRUE(ended(*result, status, 0));
  }
}

TEST_P(LostTarget, IsReportedToEveryCaller) {
  target_.reset();
  for (const Way& way : ways()) {
    std::byte* memory = upload(way.memory, contents_);
    for (const IoKind kind : {IoKind::read, IoKind::write}) {
      EXPECT_TRUE(ended(run(way.caller, kind, memory, kSize - 1, 1), IoStatus::target_lost, 0))
          << way;
    }
  }
  EXPECT_TRUE(ended(file_->flush(), IoStatus::target_lost, 0));
}

TEST_P(LostTarget, EndsTheWaitOfAKernel) {
  const SyncGate gate;
  const auto flush = start(Caller::warp, {kFlush});
  EXPECT_TRUE(eventually(SyncGate::is_reached));
  const std::jthread stopper([this] { target_.reset(); });  // It waits for the flush too.
  EXPECT_TRUE(ended(flush().at(0), IoStatus::target_lost, 0));
  SyncGate::open();
}

INSTANTIATE_TEST_SUITE_P(Emulated, Faults,
                         testing::Values(Setting{Medium::cached}, Setting{Medium::remote}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Emulated, LostTarget, testing::Values(Setting{Medium::remote}),
                         testing::PrintToStringParamName());

class Mounted : public testing::Test, public Scene {};

TEST_F(Mounted, AFullDiskGivesAnExactCountLocallyAndThroughATarget) {
  constexpr std::size_t kDisk = 2 * kPiece;
  const std::string disk = folder_ / "";
  if (unshare(CLONE_NEWNS) != 0 || mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("none", disk.c_str(), "tmpfs", 0, "size=128k") != 0) {
    return skip_unless_required("WARPVERBS_TEST_REQUIRE_PRIVILEGED",
                                "mounting needs root: " + base::error_text());
  }
  const std::shared_ptr<void> mounted(nullptr, [&](void*) { umount2(disk.c_str(), MNT_DETACH); });
  for (const Medium medium : {Medium::cached, Medium::remote}) {
    // The file's first part fills the disk, and the rest is a hole.
    write_whole(path_, Bytes(kDisk));
    std::filesystem::resize_file(path_, kSize);
    ASSERT_TRUE(open({medium}));
    for (const Way& way : ways()) {
      const Bytes source = noise(kSize, 2 + static_cast<int>(way.caller));
      const IoResult result = run(way.caller, IoKind::write, upload(way.memory, source), kSize, 0);
      EXPECT_TRUE(ended(result, IoStatus::no_space, kDisk)) << way;
      EXPECT_EQ(result.code, target_ ? 0x81 : ENOSPC);
      EXPECT_TRUE(same(std::span<const std::byte>(read_whole(path_)).first(kDisk),
                       std::span(source).first(kDisk)));
    }
  }
}

}  // namespace
}  // namespace wv::test
