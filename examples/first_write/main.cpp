// One process writes random data into the memory of another, over RoCEv2, and the bytes are
// checked. Run it with no arguments, or as two ranks of mpirun, srun or torchrun.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <stdexcept>

#include "first_write.hpp"
#include "second_rank.hpp"

#ifdef NO_CUDA_REASON
std::string why_no_gpu() { return NO_CUDA_REASON; }
Words write_from_kernel(wv::World& /*world*/, std::span<const std::uint64_t> /*words*/) {
  throw std::runtime_error(why_no_gpu());
}
#endif

namespace {

constexpr int kMebibytes = 4;

Words random_words(std::uint32_t seed) {
  Words words(std::size_t{kMebibytes} * 1024 * 1024 / sizeof(std::uint64_t));
  std::ranges::generate(words, std::mt19937_64(seed));
  return words;
}

/// Both ranks take the same way, and the first that has no GPU says why.
bool agree_on_gpu(wv::World& world) {
  const std::string why = why_no_gpu();
  const std::vector<int> usable = world.all_gather(why.empty() ? 1 : 0);
  const auto first_without = std::ranges::find(usable, 0);
  if (first_without - usable.begin() == world.rank()) {
    std::printf("No usable GPU, so CPU threads will do it: %s\n", why.c_str());
  }
  return first_without == usable.end();
}

void run(const wv::WorldOptions& options) {
  wv::World world(options);
  const bool gpu = agree_on_gpu(world);

  // The ranks start with different data, and each can work out the other's.
  const std::vector<std::uint32_t> seeds = world.all_gather(std::random_device()());
  const Words own = random_words(seeds[world.rank()]);
  const Words held = gpu ? write_from_kernel(world, own) : write_from_cpu(world, own);

  const char* who = gpu ? "a kernel" : "a CPU thread";
  if (world.rank() == 0) {
    const wv::NicInfo nic = world.nic().info();
    std::printf("Rank 0 (process %d): %s wrote %d MiB into rank 1's %s memory and signalled,\n",
                getpid(), who, kMebibytes, gpu ? "GPU" : "host");
    if (options.settings.path == wv::Path::roce) {
      std::printf("  over RoCEv2 from %s, UDP port %d.\n", nic.ip.c_str(), nic.port);
    } else {
      std::printf("  on the %s path.\n", wv::to_string(options.settings.path));
    }
  }
  world.barrier();
  if (world.rank() == 1) {
    if (held != random_words(seeds[0])) throw std::runtime_error("wrong data arrived");
    std::printf("Rank 1 (process %d): %s saw the signal, and every byte is right.\n", getpid(),
                who);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    if (argc > 1) throw std::runtime_error("it takes no arguments");
    wv::WorldOptions options = wv::WorldOptions::from_environment();
    if (options.size > 2) throw std::runtime_error("it needs exactly two ranks; start it with two");
    // Two ranks on one host would otherwise take the short way, through shared memory.
    if (options.settings.path == wv::Path::automatic) options.settings.path = wv::Path::roce;
    SecondRank second;
    if (options.size == 1) second.start_with(options, argv);
    run(options);
    return second.wait() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "first_write: %s\n", error.what());
    return 1;
  }
}
