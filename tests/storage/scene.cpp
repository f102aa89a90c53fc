#include "storage/scene.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <condition_variable>
#include <cstring>
#include <fstream>
#include <future>

#include "base/system.hpp"
#include "support/gpu.hpp"
#include "support/patience.hpp"

namespace {

struct Syncs {
  std::mutex mutex;
  std::condition_variable opened;
  bool shut = false;
  int error = 0;
  int waiting = 0;
};
Syncs& syncs() {
  static Syncs state;
  return state;
}

}  // namespace

// It takes the place of the C library's.
extern "C" int fdatasync(int descriptor) {  // NOLINT(*-parameter-name)
  Syncs& state = syncs();
  std::unique_lock lock(state.mutex);
  ++state.waiting;
  state.opened.wait_for(lock, wv::test::patience(), [&] { return !state.shut; });
  --state.waiting;
  errno = state.error;
  return state.error != 0 ? -1 : static_cast<int>(syscall(SYS_fdatasync, descriptor));
}

void wv::PrintTo(IoStatus status, std::ostream* out) { *out << to_string(status); }
void wv::PrintTo(IoRoute route, std::ostream* out) { *out << to_string(route); }

namespace wv::test {

SyncGate::SyncGate() {
  const std::lock_guard lock(syncs().mutex);
  syncs().shut = true;
}

SyncGate::~SyncGate() { open(); }

bool SyncGate::is_reached() {
  const std::lock_guard lock(syncs().mutex);
  return syncs().waiting != 0;
}

void SyncGate::open(int error) {
  const std::lock_guard lock(syncs().mutex);
  syncs().shut = false;
  syncs().error = error;
  syncs().opened.notify_all();
}

Bytes noise(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size);
  fill_on_cpu(bytes.data(), size, seed);
  return bytes;
}

void write_whole(const std::string& path, const Bytes& bytes) {
  std::ofstream(path).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

Bytes read_whole(const std::string& path) {
  Bytes bytes(std::filesystem::file_size(path));
  std::ifstream(path).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  return bytes;
}

testing::AssertionResult same(std::span<const std::byte> found, std::span<const std::byte> wanted) {
  if (found.size() != wanted.size()) {
    return testing::AssertionFailure() << found.size() << " bytes, not " << wanted.size();
  }
  if (found.empty() || std::memcmp(found.data(), wanted.data(), found.size()) == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "byte " << std::ranges::mismatch(found, wanted).in1 - found.begin() << " differs";
}

testing::AssertionResult ended(const IoResult& result, IoStatus status, std::uint64_t bytes) {
  if (result.status == status && result.bytes == bytes) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << fmt::format("{} (code {}) after {} bytes, not {} after {}", to_string(result.status),
                        result.code, result.bytes, to_string(status), bytes);
}

std::string loopback_address() {
  const std::uint32_t bits = base::unpredictable_u32();
  return fmt::format("127.{}.{}.{}", 1 + bits % 63, bits >> 8 & 255, bits >> 24);
}

void skip_unless_required(const char* variable, const std::string& why) {
  const char* required = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  if (required != nullptr && std::string_view(required) == "1") FAIL() << why;
  GTEST_SKIP() << why;
}

void PrintTo(const Setting& setting, std::ostream* out) {
  *out << std::array{"cached", "threads", "direct", "remote"}.at(static_cast<int>(setting.medium));
}

std::ostream& operator<<(std::ostream& out, const Way& way) {
  constexpr std::array kCallers{"cpu", "batch", "stream", "thread", "tile of 8", "warp", "block"};
  return out << kCallers.at(static_cast<int>(way.caller))
             << (way.memory == MemoryKind::gpu ? ", GPU memory" : ", host memory");
}

Scene::Scene() {
  options_.settings.lanes = 2;
  options_.settings.timeout = options_.settings.peer_timeout = patience();
  options_.settings.spin = std::chrono::microseconds(100);
  write_whole(path_, contents_);
}

bool Scene::open(const Setting& setting, const std::string& cufile_library) {
  setting_ = setting;
  try {
    if (setting.cuda) rig_ = setting.cuda();
  } catch (const Error& error) {
    skip_unless_required("WARPVERBS_TEST_REQUIRE_GPU", error.what());
    return false;
  }
  if (!rig_) rig_ = make_emulated_rig(cufile_library);
  storage_ = rig_->make_storage(options_);
  if (setting.medium == Medium::remote) {
    target_.emplace(StorageTargetOptions{.files = {path_},
                                         .listen = loopback_address(),
                                         .writable = true,
                                         .settings = options_.settings});
  }
  file_ = open_file(true);
  return true;
}

File Scene::open_file(bool writable) {
  if (target_) return storage_->connect(target_->address(), {.writable = writable});
  FileOptions options{writable ? FileMode::read_write : FileMode::read,
                      setting_.medium == Medium::direct};
  if (setting_.medium == Medium::threads) options.route = IoRoute::threads;
  return storage_->open(path_, options);
}

std::vector<Way> Scene::ways() const {
  using enum MemoryKind;
  std::vector<Way> all{{Caller::cpu, host},  {Caller::cpu, gpu},    {Caller::batch, host},
                       {Caller::batch, gpu}, {Caller::stream, gpu}, {Caller::thread, gpu}};
  if (setting_.cuda) {
    all.insert(all.end(), {{Caller::stream, pinned},
                           {Caller::tile_of_8, gpu},
                           {Caller::warp, gpu},
                           {Caller::warp, pinned},
                           {Caller::block, gpu}});
  }
  return all;
}

std::byte* Scene::upload(MemoryKind kind, const Bytes& bytes) {
  std::byte* memory = kind == MemoryKind::host
                          ? host_memory_.emplace_back(storage::map_pages(bytes.size())).get()
                          : rig_->allocate(kind, bytes.size());
  rig_->copy(memory, bytes.data(), bytes.size());
  return memory;
}

Bytes Scene::download(const std::byte* from, std::size_t size) {
  Bytes bytes(size);
  rig_->copy(bytes.data(), from, size);
  return bytes;
}

std::function<std::vector<IoResult>()> Scene::start(Caller caller, std::vector<IoRequest> requests,
                                                    Timeout timeout) {
  const std::size_t count = requests.size();
  for (IoRequest& request : requests) request.file = &*file_;
  if (caller == Caller::cpu) {
    const std::shared_future<std::vector<IoResult>> running = std::async(std::launch::async, [=] {
      std::vector<IoResult> results;
      for (const auto& [file, kind, memory, size, offset] : requests) {
        results.push_back(kind == IoKind::read    ? file->read(memory, size, offset)
                          : kind == IoKind::write ? file->write(memory, size, offset)
                                                  : file->flush());
      }
      return results;
    });
    return [running] { return running.get(); };
  }
  if (caller == Caller::batch) {
    return [count, batch = std::make_shared<IoBatch>(storage_->submit(requests))] {
      EXPECT_NE(batch->wait(), IoStatus::pending);
      std::vector<IoResult> results;
      for (std::size_t i = 0; i < count; ++i) results.push_back(batch->result(i));
      return results;
    };
  }
  std::byte* pinned =
      rig_->allocate(MemoryKind::pinned, count * (sizeof(IoResult) + sizeof(IoRequest)));
  auto* results = reinterpret_cast<IoResult*>(pinned);
  auto* list = reinterpret_cast<IoRequest*>(results + count);
  std::uninitialized_default_construct_n(results, count);
  std::uninitialized_copy_n(requests.data(), count, list);
  if (caller != Caller::stream)
    rig_->start(caller, file_->device(), {list, count}, results, timeout);
  for (std::size_t i = 0; caller == Caller::stream && i < count; ++i) {
    const auto& [file, kind, memory, size, offset] = requests[i];
    const StreamFile ordered = file->on(rig_->stream());
    if (kind == IoKind::read) ordered.read(memory, size, offset, &results[i], timeout);
    if (kind == IoKind::write) ordered.write(memory, size, offset, &results[i], timeout);
    if (kind == IoKind::flush) ordered.flush(&results[i], timeout);
  }
  return [=, this] {
    rig_->finish();
    return std::vector(results, results + count);
  };
}

IoResult Scene::run(Caller caller, IoKind kind, std::byte* memory, std::uint64_t size,
                    std::uint64_t offset) {
  return start(caller, {{nullptr, kind, memory, size, offset}})().at(0);
}

}  // namespace wv::test
