// A file with known contents, opened in some way, and the means to make requests from anywhere.
#pragma once

#include <gmock/gmock.h>

#include <optional>
#include <vector>

#include "base/temporary_folder.hpp"
#include "storage/pages.hpp"
#include "storage/rig.hpp"
#include "warpverbs/storage_target.hpp"

namespace wv {
void PrintTo(IoStatus status, std::ostream* out);
void PrintTo(IoRoute route, std::ostream* out);
}  // namespace wv

namespace wv::test {

using Bytes = std::vector<std::byte>;
Bytes noise(std::size_t size, std::uint64_t seed);
void write_whole(const std::string& path, const Bytes& bytes);
Bytes read_whole(const std::string& path);
testing::AssertionResult same(std::span<const std::byte> found, std::span<const std::byte> wanted);
testing::AssertionResult ended(const IoResult& result, IoStatus status, std::uint64_t bytes);

/// One that no other test has, with its own UDP port 4791.
std::string loopback_address();
void skip_unless_required(const char* variable, const std::string& why);

/// While it exists and is shut, this program's calls of `fdatasync` wait.
class SyncGate {
 public:
  SyncGate();
  SyncGate(const SyncGate&) = delete;
  SyncGate& operator=(const SyncGate&) = delete;
  ~SyncGate();
  static bool is_reached();
  /// They then fail with `error`, unless that is zero.
  static void open(int error = 0);
};

enum class Medium : std::uint8_t { cached, threads, direct, remote };

struct Setting {
  Medium medium = Medium::cached;
  /// Null for the emulated GPU. It throws `Error` if no real one is usable.
  std::unique_ptr<StorageRig> (*cuda)() = nullptr;
};
void PrintTo(const Setting& setting, std::ostream* out);

struct Way {
  Caller caller;
  MemoryKind memory;
};
std::ostream& operator<<(std::ostream& out, const Way& way);

class Scene {
 public:
  static constexpr std::size_t kPiece = 64U << 10;
  static constexpr std::size_t kSize = 5 * kPiece + 777;

 protected:
  Scene();
  /// False if the test has been skipped.
  bool open(const Setting& setting, const std::string& cufile_library = "libabsent.so");
  File open_file(bool writable);

  /// Every caller, with each kind of memory that makes a difference to it.
  std::vector<Way> ways() const;
  std::byte* upload(MemoryKind kind, const Bytes& bytes);
  Bytes download(const std::byte* from, std::size_t size);

  /// Returns what waits for the requests, which are all for `file_`.
  std::function<std::vector<IoResult>()> start(Caller caller, std::vector<IoRequest> requests,
                                               Timeout timeout = {});
  IoResult run(Caller caller, IoKind kind, std::byte* memory, std::uint64_t size,
               std::uint64_t offset);

  Setting setting_;
  TemporaryFolder folder_;
  std::string path_ = folder_ / "a file";
  Bytes contents_ = noise(kSize, 1);
  StorageOptions options_{.threads = 3, .piece_size = kPiece};
  std::unique_ptr<StorageRig> rig_;
  std::vector<storage::Pages> host_memory_;
  std::optional<StorageTarget> target_;
  std::optional<Storage> storage_;
  std::optional<File> file_;
};

class SceneTest : public testing::TestWithParam<Setting>, public Scene {
 protected:
  void SetUp() override { open(GetParam()); }
};

// cuda_rig.cpp runs these on a real GPU too.
using Transfers = SceneTest;
using Faults = SceneTest;
using LostTarget = SceneTest;

}  // namespace wv::test
