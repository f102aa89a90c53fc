#include "perf/storage.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <random>

#include "base/fail.hpp"
#include "base/file_descriptor.hpp"
#include "base/system.hpp"
#include "json.hpp"
#include "perf/gpu.hpp"
#include "perf/parsing.hpp"
#include "storage/pages.hpp"
#include "warpverbs/storage_target.hpp"

namespace wv::cli {
namespace {

constexpr std::uint64_t kStorageChunk = 4U << 20;

/// The flags, checked.
struct StoragePlan {
  explicit StoragePlan(const PerfFlags& flags);

  StorageTest test = StorageTest::read;
  std::vector<From> posters;
  Place memory = Place::host;
  std::vector<std::uint64_t> sizes;
  std::vector<std::uint64_t> queue_counts{0};
  std::uint64_t passes = 0;
  std::uint64_t bytes = 0;
  FileOptions local;
  RemoteOptions remote;
  bool serves_itself = false;
  bool verify = false;
};

void refuse_foreign_flags(const PerfFlags& flags, bool to_another) {
  if (flags.preset || flags.path || flags.batch || flags.depth || flags.scope || flags.signal ||
      flags.post || flags.warps || flags.run || flags.listen || flags.connect) {
    base::fail(
        "--preset, --path, --batch, --depth, --signal, --scope, --post, --warps, --run, --listen "
        "and --connect do not apply to storage tests; leave them out");
  }
  if (flags.target && (flags.direct || flags.route)) {
    base::fail("--direct and --route apply only to local files; leave them out, or --target");
  }
  if (!flags.target && flags.queues) base::fail("--queues applies only with --target");
  if (!to_another && (flags.nqn || flags.namespace_id)) {
    base::fail("--nqn and --namespace apply only with --target HOST");
  }
  if (to_another && flags.verify != flags.file.has_value()) {
    base::fail("with --target HOST, --verify compares with a copy that --file names; give both");
  }
}

std::optional<IoRoute> parse_route(std::string_view text) {
  if (parsing::word(text) == "auto") return std::nullopt;
  for (const IoRoute route : {IoRoute::cufile, IoRoute::io_uring, IoRoute::threads}) {
    if (parsing::word(text) == parsing::word(to_string(route))) return route;
  }
  base::fail("--route: {} is not one of auto, cufile, io_uring, threads", base::quote(text));
}

StoragePlan::StoragePlan(const PerfFlags& flags)
    : test(parsing::parse_choice<StorageTest>("TEST", *flags.test)),
      serves_itself(flags.target && parsing::word(*flags.target) == "self"),
      verify(flags.verify) {
  refuse_foreign_flags(flags, flags.target && !serves_itself);
  const bool is_random = test == StorageTest::random;
  sizes = parsing::parse_sweep("--size", flags.size.value_or(is_random ? "4k" : "1M"),
                               base::parse_size, kMaxIoSize);
  if (flags.queues) {
    queue_counts =
        parsing::parse_sweep("--queues", *flags.queues, base::parse_count, kMaxRemoteQueues);
  }
  passes = base::parse_count("--iterations", flags.iterations.value_or("3"), 1, kMostIterations);
  bytes = base::parse_size("--file-size", flags.file_size.value_or("1G"), 1, kMaxIoSize);
  remote.writable = test == StorageTest::write;
  remote.nqn = flags.nqn.value_or(kDefaultNqn);
  remote.namespace_id =
      base::parse_count("--namespace", flags.namespace_id.value_or("1"), 1, 0xffff'fffe);
  local = {remote.writable ? FileMode::read_write : FileMode::read, flags.direct,
           parse_route(flags.route.value_or("auto"))};

  memory = parsing::choice_or("--memory", flags.memory, Place::gpu);
  if (flags.from) posters = parsing::parse_from(*flags.from);
  const bool gpu_posts = std::ranges::count(posters, From::cpu) != std::ssize(posters);
  const std::string why = memory == Place::gpu || gpu_posts ? why_no_gpu() : "";
  if (!why.empty() && (flags.memory || gpu_posts)) {
    base::fail(
        "kernels, streams and GPU memory need a usable GPU, so try --from cpu --memory host: {}",
        why);
  }
  if (!why.empty()) {
    fmt::print(stderr, "warpverbs: no usable GPU, so the data is in host memory: {}\n", why);
    memory = Place::host;
  }
  if (!flags.from) posters = {is_random && memory == Place::gpu ? From::kernel : From::cpu};
  if (memory == Place::gpu || gpu_posts) select_gpu();
  if (sizes.size() * queue_counts.size() * posters.size() > kMostCases) {
    base::fail("--size, --queues and --from make over {} measurements; list fewer", kMostCases);
  }
}

/// Calls `use(offset, bytes)` with random data, a chunk at a time.
template <class Use>
void generate(std::uint64_t size, Use use) {
  std::vector<std::uint64_t> words(std::min(size, kStorageChunk) / 8 + 1);
  std::uint64_t state = base::unpredictable_u32();
  for (std::uint64_t at = 0; at < size; at += kStorageChunk) {
    for (std::uint64_t& each : words)
      each = state = state * 6364136223846793005 + 1442695040888963407;
    use(at, std::as_bytes(std::span(words)).first(std::min(size - at, kStorageChunk)));
  }
}

std::atomic<const char*> temporary_name = nullptr;

int remove_temporary(const char* name) {
  const int result = ::unlink(name);
  temporary_name = nullptr;
  return result;
}

/// The signals still end the program, unless it was started with them ignored.
void remove_on_signals(const char* name) {
  temporary_name = name;
  for (const int stop : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    if (::sigaction(stop, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = [](int signal) {
      if (const char* path = temporary_name) ::unlink(path);
      std::signal(signal, SIG_DFL);
      std::raise(signal);
    };
    ::sigaction(stop, &action, nullptr);
  }
}

/// The user's file, which is only ever read, or a temporary one.
class TestFile {
 public:
  TestFile(const PerfFlags& flags, const StoragePlan& plan) {
    const char* usual = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
    path_ = flags.file.value_or(usual != nullptr && *usual != '\0' ? usual : "/tmp");
    struct stat found {};
    const bool is_folder =
        !flags.file || (::stat(path_.c_str(), &found) == 0 && S_ISDIR(found.st_mode));
    const bool to_another = flags.target && !plan.serves_itself;
    if (plan.remote.writable && (!is_folder || to_another)) {
      base::fail(
          "storage-write writes only to a file of its own; give --file a folder, and --target self "
          "or none");
    }
    if (to_another && !flags.file) return;
    if (is_folder && !to_another) path_ += "/warpverbs-perf-XXXXXX";
    file_ = base::FileDescriptor(is_folder && !to_another
                                     ? ::mkostemp(path_.data(), O_CLOEXEC)
                                     : ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!file_) base::fail("--file: cannot open {}: {}", base::quote(path_), base::error_text());
    if (!is_folder || to_another) return;
    name_.reset(path_.c_str());
    remove_on_signals(name_.get());
    if (const int error = ::posix_fallocate(file_.get(), 0, static_cast<off_t>(plan.bytes))) {
      base::fail(
          "cannot make a test file of {}: {}; lower --file-size, or give --file another folder",
          base::format_size(plan.bytes), base::error_text(error));
    }
    generate(plan.bytes, [this](std::uint64_t /*at*/, std::span<const std::byte> bytes) {
      if (::write(file_.get(), bytes.data(), bytes.size()) == std::ssize(bytes)) return;
      base::fail("cannot fill the test file: {}", base::error_text());
    });
    ::fdatasync(file_.get());  // Or the write-back would compete with the test.
  }

  const std::string& path() const { return path_; }
  int descriptor() const { return file_.get(); }
  /// Once it is open, so that even a killed run leaves nothing behind.
  void remove_name() { name_.reset(); }

 private:
  std::string path_;
  base::FileDescriptor file_;
  std::unique_ptr<const char, int (*)(const char*)> name_{nullptr, remove_temporary};
};

class TestMemory {
 public:
  TestMemory(Place place, From from, std::uint64_t size) : size_(size) {
    if (place == Place::gpu || from != From::cpu) {
      by_cuda_ =
          allocate_with_cuda(place == Place::gpu ? MemoryKind::gpu : MemoryKind::pinned, size);
    } else if (plain_ = storage::map_pages(size); !plain_) {
      base::fail("cannot allocate {}; lower --file-size", base::format_size(size));
    }
  }

  std::byte* data() const { return plain_ ? plain_.get() : by_cuda_.get(); }
  void copy(void* to, const void* from, std::size_t size) const {
    plain_ ? void(std::memcpy(to, from, size)) : copy_with_cuda(to, from, size);
  }
  void scramble() const {
    generate(size_, [this](std::uint64_t at, std::span<const std::byte> bytes) {
      copy(data() + at, bytes.data(), bytes.size());
    });
  }

 private:
  std::uint64_t size_;
  Allocation by_cuda_{nullptr, nullptr};
  storage::Pages plain_;
};

/// Against `pread`. The requests' memory is one run, which is fetched a chunk at a time.
void compare(const TestFile& file, const TestMemory& memory, std::span<const IoRequest> requests) {
  const std::uint64_t size = requests[0].size;
  const std::uint64_t total = size * requests.size();
  std::vector<std::byte> ours(std::min(total, kStorageChunk));
  std::vector<std::byte> theirs(ours.size());
  for (std::uint64_t at = 0; at < total;) {
    const std::uint64_t inside = at % kStorageChunk;
    if (inside == 0)
      memory.copy(ours.data(), memory.data() + at, std::min(total - at, kStorageChunk));
    const std::uint64_t length = std::min(size - at % size, kStorageChunk - inside);
    const auto offset = static_cast<off_t>(requests[at / size].offset + at % size);
    if (::pread(file.descriptor(), theirs.data(), length, offset) != static_cast<ssize_t>(length) ||
        std::memcmp(&ours[inside], theirs.data(), length) != 0) {
      base::fail("--verify: the {} bytes at offset {} of the file differ from memory", length,
                 offset);
    }
    at += length;
  }
}

StoragePass make_cpu_pass(const Storage& storage, std::span<const IoRequest> requests) {
  const auto batch = std::make_shared<std::optional<IoBatch>>();
  return {[=, &storage] {
            for (*batch = storage.submit(requests); (*batch)->wait() == IoStatus::pending;) {
            }
          },
          [batch] {
            std::vector<IoResult> results((*batch)->size());
            for (std::size_t i = 0; i < results.size(); ++i) results[i] = (*batch)->result(i);
            return results;
          }};
}

void require_ok(const IoResult& result) {
  if (result.ok()) return;
  base::fail("a request failed after {} bytes with {} (code {}): {}", result.bytes,
             to_string(result.status), result.code, describe(result.status));
}

StorageResult measure_storage(const StoragePlan& plan, const Storage& storage, const File& file,
                              TestFile& on_disk, From from, std::uint64_t size) {
  const std::uint64_t count = std::min(plan.bytes, file.size()) / size;
  if (count == 0 || count > kMaxIoBatchSize) {
    base::fail("--size {} makes {} requests of {}; a pass has 1 to {}", exact_size(size), count,
               base::format_size(std::min(plan.bytes, file.size())), kMaxIoBatchSize);
  }
  const TestMemory memory(plan.memory, from, count * size);
  std::vector<IoRequest> requests(count);
  std::mt19937_64 random(base::unpredictable_u32());
  const std::uint64_t places = file.size() / size;
  for (std::uint64_t i = 0; i < count; ++i) {
    requests[i] = {&file, plan.remote.writable ? IoKind::write : IoKind::read,
                   memory.data() + i * size, size,
                   (plan.test == StorageTest::random ? random() % places : i) * size};
  }
  const StoragePass pass =
      from == From::cpu ? make_cpu_pass(storage, requests) : make_gpu_pass(file, from, requests);

  StorageResult result{plan.test, from, plan.memory, size, count * plan.passes};
  for (std::uint64_t round = 0; round <= plan.passes; ++round) {
    // Round 0 is not timed, and what it moved must not satisfy --verify.
    if (round == 1 ? plan.verify : round == 0 && plan.remote.writable) memory.scramble();
    const auto start = std::chrono::steady_clock::now();
    pass.run();
    if (plan.remote.writable) require_ok(file.flush());
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    if (round != 0) result.seconds += took.count();
    const std::vector<IoResult> results = pass.results();
    std::ranges::for_each(results, require_ok);
    result.route = results.back().route;
    on_disk.remove_name();
  }
  if (plan.verify) compare(on_disk, memory, requests);
  result.verified = plan.verify;
  result.file = file.info();
  return result;
}

std::string storage_table(std::span<const StorageResult> results) {
  const StorageResult& last = results.back();
  std::string text = fmt::format(
      "{}, {} memory{}; {}\n", name(last.test), last.memory == Place::gpu ? "GPU" : "host",
      last.file.direct ? ", O_DIRECT" : "", last.verified ? "data verified" : "not verified");
  constexpr std::string_view kRow = "{:>10}{:>8}{:>8}{:>10}{:>12}{:>10}{:>10}\n";
  text += fmt::format(kRow, "size", "queues", "from", "route", "requests", "GB/s", "Mop/s");
  for (const StorageResult& each : results) {
    text += fmt::format(kRow, exact_size(each.size),
                        each.file.queues != 0 ? std::to_string(each.file.queues) : "-",
                        name(each.from), to_string(each.route), each.requests,
                        fmt::format("{:.3f}", each.gb_per_s()), fmt::format("{:.3f}", each.mops()));
  }
  return last.file.reason.empty() ? text : text + last.file.reason + '\n';
}

}  // namespace

bool asks_for_storage(const PerfFlags& flags) {
  if (flags.test && parsing::word(*flags.test).starts_with("storage")) return true;
  if (flags.file || flags.file_size || flags.route || flags.target || flags.nqn ||
      flags.namespace_id || flags.direct) {
    base::fail(
        "--file, --file-size, --direct, --route, --target, --nqn and --namespace apply only to "
        "storage-read, storage-write and storage-random");
  }
  return false;
}

void run_storage_perf(const PerfFlags& flags) {
  StoragePlan plan(flags);
  const Storage storage;
  TestFile on_disk(flags, plan);
  std::optional<StorageTarget> target;
  if (plan.serves_itself) {
    // An address of its own, since another program may have port 4791 of 127.0.0.1.
    const std::uint32_t bits = base::unpredictable_u32();
    target.emplace(StorageTargetOptions{
        .files = {on_disk.path()},
        .listen = fmt::format("127.{}.{}.{}", 128 + bits % 127, bits >> 8 & 255, bits >> 24),
        .writable = plan.remote.writable});
  }
  std::vector<StorageResult> results;
  for (const std::uint64_t queues : plan.queue_counts) {
    plan.remote.queues = static_cast<std::uint32_t>(queues);
    const File file = flags.target
                          ? storage.connect(target ? target->address() : *flags.target, plan.remote)
                          : storage.open(on_disk.path(), plan.local);
    for (const std::uint64_t size : plan.sizes) {
      for (const From from : plan.posters) {
        results.push_back(measure_storage(plan, storage, file, on_disk, from, size));
      }
    }
  }
  fmt::print("{}", flags.json ? perf_json(survey_machine(), results) : storage_table(results));
}

}  // namespace wv::cli
