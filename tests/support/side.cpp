#include "support/side.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "support/pattern.hpp"
#include "support/script.hpp"

namespace wv::test {
namespace {

Region make_region(Gpu& gpu, Nic& nic, const Layout& layout, std::uint64_t seed) {
  std::byte* bytes =
      layout.allocate ? layout.allocate(layout.size) : gpu.allocate(layout.memory, layout.size);
  gpu.fill(layout.memory, bytes, layout.size, seed);
  Region region = nic.register_memory(bytes, layout.size);
  if (region.span().kind() != layout.memory) {
    throw std::runtime_error(fmt::format("memory of kind {} was registered as kind {}",
                                         static_cast<int>(layout.memory),
                                         static_cast<int>(region.span().kind())));
  }
  return region;
}

}  // namespace

Settings test_settings() {
  Settings settings;
  const Settings environment = Settings::from_environment();
  settings.log = environment.log;
  settings.path = environment.path == Path::automatic ? Path::roce : environment.path;
  settings.device = environment.device;
  settings.ports = {21000, 24000};
  settings.lanes = 1;
  settings.timeout = settings.peer_timeout = settings.connect_timeout = patience();
  return settings;
}

Side::Side(Gpu& gpu, const Layout& layout, std::uint64_t source_seed)
    : seed(source_seed),
      nic(gpu.make_nic(layout.settings)),
      source(make_region(gpu, nic, layout, seed)),
      target(make_region(gpu, nic, layout, kPoison)),
      signals(nic.register_memory(gpu.allocate(layout.signal_memory, 8 * kSignals), 8 * kSignals)),
      queue(nic.create_queue(layout.options)),
      gpu_(gpu),
      mirror_(gpu.allocate(MemoryKind::pinned, kMirrorSize)) {
  fill_on_cpu(mirror_, kMirrorSize, seed);
}

Card Side::card() const {
  Card card{.source = source.remote(),
            .target = target.remote(),
            .signals = signals.remote(),
            .seed = seed};
  queue.address().to_string().copy(card.address.data(), card.address.size() - 1);
  return card;
}

void Side::connect(const Card& card) {
  peer = card;
  queue.connect(Address::parse(card.address.data()));
}

std::uint64_t Side::word_at(Span span) const {
  std::uint64_t word = 0;
  gpu_.download(reinterpret_cast<std::byte*>(&word), span.data(), sizeof word);
  return word;
}

std::uint64_t Side::signal_value(std::size_t index) const { return word_at(signal(index).word); }
std::uint64_t Side::target_word(std::size_t offset) const {
  return word_at(target.span(offset, 8));
}

const std::byte* Side::inline_source(Poster poster) const {
  const bool in_gpu = poster != Poster::cpu && source.span().kind() == MemoryKind::gpu;
  return in_gpu ? source.span().data() : mirror_;
}

void Side::expect(std::size_t offset, std::size_t size, std::uint64_t from_seed, std::size_t from,
                  std::string what) {
  if (!target.span(offset, size).valid()) throw std::logic_error(what + " is past the target");
  std::vector<std::byte> bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = pattern_byte(from_seed, from + i);
  expectations_.push_back({offset, std::move(bytes), std::move(what)});
}

void Side::expect_word(std::size_t offset, std::uint64_t value, std::string what) {
  expect(offset, sizeof value, kPoison, 0, std::move(what));
  std::memcpy(expectations_.back().bytes.data(), &value, sizeof value);
}

std::string Side::locate(std::size_t offset) const {
  std::string place = "where nothing was sent";
  std::size_t least = 64;
  for (const Expectation& expected : expectations_) {
    const std::size_t end = expected.offset + expected.bytes.size();
    const std::size_t distance = offset < expected.offset ? expected.offset - offset
                                 : offset < end           ? 0
                                                          : offset - end + 1;
    if (distance > least) continue;
    least = distance;
    place = fmt::format("{} {} of {} ({} bytes)", distance == 0 ? "byte" : "GUARD byte",
                        static_cast<std::int64_t>(offset - expected.offset), expected.what,
                        expected.bytes.size());
  }
  return place;
}

std::string Side::differences() const {
  const Span span = target.span();
  std::vector<std::byte> found(span.size());
  gpu_.download(found.data(), span.data(), found.size());
  std::vector<std::byte> wanted(span.size(), pattern_byte(kPoison, 0));
  for (const Expectation& expected : expectations_) {
    std::ranges::copy(expected.bytes, wanted.data() + expected.offset);
  }
  if (std::memcmp(found.data(), wanted.data(), found.size()) == 0) return {};

  std::string text;
  int runs = 0;
  for (std::size_t at = 0; at < found.size(); ++at) {
    if (found[at] == wanted[at]) continue;
    // A wrong byte equals the right one now and then, which does not end the run.
    std::size_t last = at;
    for (std::size_t i = at; i < found.size() && i < last + 8; ++i) {
      if (found[i] != wanted[i]) last = i;
    }
    if (++runs <= 6) {
      text += fmt::format("side {}: {} wrong bytes from {:#x}, which is {}: {:#04x}, not {:#04x}\n",
                          seed, last - at + 1, span.address() + at, locate(at),
                          static_cast<int>(found[at]), static_cast<int>(wanted[at]));
    }
    at = last;
  }
  return text + fmt::format("side {}: {} wrong runs in all; poison is 0xa5\n", seed, runs);
}

Pair::Pair(Gpu& gpu, const Layout& first, const Layout& second)
    : a(gpu, first, 1), b(gpu, second, 2) {
  a.connect(b.card());
  b.connect(a.card());
}

}  // namespace wv::test
