// Opening local files, the choice of a route, and batches.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <thread>

#include "base/refusal.hpp"
#include "storage/scene.hpp"
#include "storage/uring.hpp"

namespace wv::test {
namespace {

using testing::HasSubstr;

class Local : public testing::Test, public Scene {
 protected:
  void open_with_cufile(mode_t mode) {
    ASSERT_EQ(chmod(path_.c_str(), mode), 0);
    open({}, std::filesystem::read_symlink("/proc/self/exe").replace_filename("libmock_cufile.so"));
  }

  /// Reads all of the file, and a little more.
  IoRoute route_of_read(MemoryKind kind) {
    std::byte* memory = upload(kind, Bytes(kSize + 1));
    const IoResult result = file_->read(memory, kSize + 1, 0);
    EXPECT_TRUE(ended(result, IoStatus::end_of_file, kSize));
    EXPECT_TRUE(same(download(memory, kSize), contents_));
    return result.route;
  }

  static IoRoute usual_route() {
    return storage::Uring::why_unusable().empty() ? IoRoute::io_uring : IoRoute::threads;
  }
};

TEST_F(Local, CufileCarriesGpuMemoryButNoUnalignedWrite) {
  open_with_cufile(0600);
  EXPECT_EQ(route_of_read(MemoryKind::gpu), IoRoute::cufile);
  EXPECT_EQ(route_of_read(MemoryKind::host), usual_route());
  EXPECT_EQ(file_->info().gpu_route, IoRoute::cufile);
  contents_ = noise(kSize, 2);
  std::byte* memory = upload(MemoryKind::gpu, contents_);
  EXPECT_EQ(file_->write(memory, 3 * kPiece, 0).route, IoRoute::cufile);
  EXPECT_EQ(file_->write(memory + 3 * kPiece, kSize - 3 * kPiece, 3 * kPiece).route, usual_route());
  EXPECT_TRUE(same(read_whole(path_), contents_));
}

TEST_F(Local, AFileThatCufileRefusesTakesTheNextRouteAndSaysWhy) {
  open_with_cufile(0700);
  EXPECT_EQ(route_of_read(MemoryKind::gpu), usual_route());
  EXPECT_THAT(file_->info().reason, HasSubstr("cuFile refuses the file (code 5027)"));
  EXPECT_THAT(refusal([&] { storage_->open(path_, {.route = IoRoute::cufile}); }),
              HasSubstr("5027"));
}

TEST_F(Local, ATransferThatCufileFailsTakesTheNextRoute) {
  open_with_cufile(0610);
  EXPECT_EQ(route_of_read(MemoryKind::gpu), usual_route());
  EXPECT_THAT(file_->info().reason, HasSubstr("5011"));
}

TEST_F(Local, WithoutCufileItSaysSo) {
  open({});
  EXPECT_EQ(route_of_read(MemoryKind::gpu), usual_route());
  EXPECT_THAT(file_->info().reason, HasSubstr("cuFile is not installed"));
}

TEST_F(Local, ThreadsReadWhereIoUringIsForbidden) {
  // The filter binds only this thread, and those that it starts.
  std::jthread([this] {
    std::array<sock_filter, 4> code{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                     {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_io_uring_setup},
                                     {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EPERM},
                                     {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}}};
    const sock_fprog program{code.size(), code.data()};
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    open({});
    EXPECT_EQ(route_of_read(MemoryKind::gpu), IoRoute::threads);
    EXPECT_THAT(file_->info().reason, HasSubstr("io_uring"));
    EXPECT_THAT(refusal([&] { storage_->open(path_, {.route = IoRoute::io_uring}); }),
                HasSubstr("leave the route unset"));
  }).join();
}

TEST_F(Local, DirectIsUsedExactlyWhereTheFileSystemTakesIt) {
  open({Medium::direct});
  const int probe = ::open(path_.c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC);
  EXPECT_EQ(file_->info().direct, probe >= 0);
  close(probe);
  const FileInfo refused = storage_->open("/proc/self/status", {.direct = true}).info();
  EXPECT_FALSE(refused.direct);
  EXPECT_THAT(refused.reason, HasSubstr("O_DIRECT"));
}

TEST_F(Local, ADirectWriteThatASizeLimitCutsInsideABlockGivesTheExactCount) {
  constexpr std::size_t kRoom = 10'000;
  open({});
  const File made = storage_->open(folder_ / "new", {FileMode::create, true});
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit low{kRoom, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &low), 0);
  const IoResult result = made.write(contents_.data(), kPiece, 0);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  EXPECT_TRUE(ended(result, IoStatus::no_space, kRoom));
  EXPECT_TRUE(same(read_whole(folder_ / "new"), std::span(contents_).first(kRoom)));
}

TEST_F(Local, AFileThatIsOpenForReadingFlushesWhatOthersWrote) {
  open({});
  EXPECT_TRUE(ended(storage_->open("/proc/self/status").flush(), IoStatus::ok, 0));
  const SyncGate gate;
  SyncGate::open(EIO);
  EXPECT_TRUE(ended(open_file(false).flush(), IoStatus::io_error, 0));
}

TEST_F(Local, CreatingKeepsWhatIsThereAndAWriteExtendsTheFileExactly) {
  open({});
  EXPECT_EQ(storage_->open(path_, {FileMode::create}).size(), kSize);
  const File made = storage_->open(folder_ / "new", {FileMode::create, true});
  storage_.reset();  // The file keeps it running.
  EXPECT_TRUE(ended(made.write(contents_.data(), kSize, 5), IoStatus::ok, kSize));
  EXPECT_TRUE(ended(made.flush(), IoStatus::ok, 0));
  contents_.insert(contents_.begin(), 5, std::byte{});
  EXPECT_TRUE(same(read_whole(folder_ / "new"), contents_));
}

TEST_F(Local, WhatCannotBeOpenedIsRefusedWithTheCause) {
  open({});
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  const auto opening = [this](const std::string& path, const FileOptions& options = {}) {
    return refusal([&] { storage_->open(path, options); });
  };
  EXPECT_THAT(opening(folder_ / "gone"), HasSubstr("gone\" for reading: No such file"));
  EXPECT_THAT(opening(folder_ / ""), HasSubstr("not a regular file"));
  EXPECT_THAT(opening(folder_ / "pipe"), HasSubstr("not a regular file"));
  EXPECT_THAT(opening(path_ + '\0' + "x"), HasSubstr("null character"));
  EXPECT_THAT(opening(path_, {.route = IoRoute::nvme_of}), HasSubstr("no route nvme_of"));
  EXPECT_THAT(refusal([] { Storage({.threads = 257}); }), HasSubstr("at most 256"));
  EXPECT_THAT(refusal([] { Storage({.piece_size = 1000}); }), HasSubstr("multiple of 64 KiB"));
}

TEST_F(Local, ABatchSpansFilesAndHasAStatusForEachEntry) {
  open({});
  const File second = storage_->open(folder_ / "second", {FileMode::create});
  const File foreign = Storage().open(path_);
  Bytes read(kSize);
  const std::vector<IoRequest> requests{{&*file_, IoKind::read, read.data(), kSize, 1},
                                        {&second, IoKind::write, contents_.data(), kSize, 0},
                                        {&foreign, IoKind::read, read.data(), 1, 0},
                                        {nullptr, IoKind::read, read.data(), 1, 0},
                                        {&second, IoKind::flush}};
  const IoBatch batch = storage_->submit(requests);
  EXPECT_EQ(batch.wait(), IoStatus::end_of_file);
  EXPECT_TRUE(ended(batch.result(0), IoStatus::end_of_file, kSize - 1));
  EXPECT_TRUE(ended(batch.result(1), IoStatus::ok, kSize));
  for (std::size_t i = 2; i <= batch.size(); ++i) {
    EXPECT_TRUE(ended(batch.result(i), IoStatus::invalid_argument, 0));
  }
  EXPECT_TRUE(same(read_whole(folder_ / "second"), contents_));
  EXPECT_EQ(storage_->submit({}).wait(), IoStatus::ok);
}

TEST_F(Local, ADestroyedBatchLeavesItsMemoryAlone) {
  open({});
  const Bytes zeros(kSize);
  std::byte* memory = upload(MemoryKind::gpu, zeros);
  const std::vector<IoRequest> requests(1, {&*file_, IoKind::read, memory, kSize, 0});
  for (int round = 0; round < 50; ++round) {
    {
      const IoBatch batch = storage_->submit(requests);
      batch.wait(std::chrono::microseconds(5 * round));
    }
    rig_->copy(memory, zeros.data(), kSize);
    ASSERT_TRUE(file_->read(upload(MemoryKind::gpu, zeros), kSize, 0).ok());
    ASSERT_TRUE(same(download(memory, kSize), zeros));
  }
}

}  // namespace
}  // namespace wv::test
