// usage: interop_nvme_peer ADDRESS NQN BEFORE AFTER
// Checks that namespace 1 holds the file BEFORE, and turns it into AFTER with unaligned writes.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <string>

#include "warpverbs/storage.hpp"

namespace {

std::string contents_of(const char* path) {
  std::ifstream file(path, std::ios::ate);
  std::string bytes(static_cast<std::size_t>(file.tellg()), '\0');
  file.seekg(0).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

void require(const wv::IoResult& result, wv::IoStatus status, std::uint64_t bytes) {
  if (result.status == status && result.bytes == bytes) return;
  throw wv::Error(std::to_string(result.bytes) + " bytes, " + wv::to_string(result.status) +
                  ", code " + std::to_string(result.code));
}

void require_holds(const wv::File& file, const std::string& wanted, std::size_t from,
                   std::size_t to) {
  std::string found(to - from, '\0');
  require(file.read(found.data(), found.size(), from), wv::IoStatus::ok, found.size());
  if (found != wanted.substr(from, to - from)) throw wv::Error("the namespace holds other bytes");
}

void run(char** words) {
  const wv::File file =
      wv::Storage().connect(words[1], {.nqn = words[2], .writable = true, .queues = 2});
  std::string held = contents_of(words[3]);
  const std::string after = contents_of(words[4]);
  if (file.size() != held.size()) throw wv::Error("the namespace has another size");
  require_holds(file, held, 0, held.size());

  const auto write = [&](std::size_t from, std::size_t to) {
    require(file.write(&after[from], to - from, from), wv::IoStatus::ok, to - from);
    held.replace(from, to - from, after, from, to - from);
  };
  write(5000, 5003);
  write(8190, 20'001);
  require_holds(file, held, 1, 30'000);
  char past[8];
  require(file.read(past, sizeof past, held.size() - 3), wv::IoStatus::end_of_file, 3);
  write(0, held.size());
  require(file.flush(), wv::IoStatus::ok, 0);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 5) throw wv::Error("give ADDRESS NQN BEFORE AFTER");
    run(argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "interop_nvme_peer: %s\n", error.what());
    return 1;
  }
}
