// Everything that the bootstrap reads from outside: frames, node lists, the root and addresses.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "warpverbs/address.hpp"
#include "warpverbs/error.hpp"
#include "world/message.hpp"
#include "world/node_list.hpp"
#include "world/root_address.hpp"

namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

/// A message has one encoding, and no part of a frame passes for the whole.
void check_frames(std::string_view bytes) {
  using wv::world::decode;
  using wv::world::kMaxFrame;
  for (auto decoded = decode(bytes, kMaxFrame); decoded.message;
       decoded = decode(bytes, kMaxFrame)) {
    require(wv::world::encode(*decoded.message) == bytes.substr(0, decoded.size));
    const auto part = decode(bytes.substr(0, decoded.size - 1), kMaxFrame);
    require(!part.message && !part.malformed);
    bytes.remove_prefix(decoded.size);
  }
}

void check_node_list(std::string_view text) {
  const wv::world::NodeList nodes = wv::world::parse_node_list("list", text);
  require(nodes.count >= 1 && nodes.count <= wv::world::kMaxNodes);
  require(wv::world::parse_node_list("first", nodes.first).first == nodes.first);
}

void check_root(std::string_view text) {
  const auto root = wv::world::RootAddress::parse(text, "job");
  require(!root.hosts.empty() && root.hosts.size() <= wv::world::kMaxRootHosts);
  require(!root.ports.empty());
}

void check_address(std::string_view text) {
  const std::string written = wv::Address::parse(text).to_string();
  try {
    require(wv::Address::parse(written).to_string() == written);
  } catch (const wv::Error&) {
    std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  check_frames(input);
  // The same bytes as one frame's body, which saves the fuzzer from guessing its length.
  std::string frame;
  for (int shift = 0; shift < 32; shift += 8) frame.push_back(static_cast<char>(size >> shift));
  check_frames(frame.append(input));

  for (const auto check : {check_node_list, check_root, check_address}) {
    try {
      check(input);
    } catch (const wv::Error& error) {
      require(*error.what() != '\0');
    }
  }
  return 0;
}
