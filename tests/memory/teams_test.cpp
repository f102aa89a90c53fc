// The code that a warp runs, on CPU threads that vote and exchange words in step.
#include <gtest/gtest.h>

#include <barrier>
#include <cstring>
#include <random>
#include <thread>

#include "memory/fake_gpu.hpp"

namespace wv::test {
namespace {

using detail::Word;

/// What the threads of a team share.
struct Meeting {
  explicit Meeting(std::uint32_t threads) : barrier(threads), words(2 * std::size_t{threads}) {}
  std::barrier<> barrier;
  std::vector<Word> words;  ///< Two sets, so that one wait serves an exchange.
};

struct Team {
  static constexpr std::uint32_t kCopiesAtOnce = 1;
  std::uint32_t rank() const { return own; }
  std::uint32_t size() const { return static_cast<std::uint32_t>(meeting->words.size() / 2); }
  void sync() const { meeting->barrier.arrive_and_wait(); }

  const Word* exchange(Word value) const {
    Word* words = &meeting->words[++*exchanges % 2 * size()];
    words[own] = value;
    sync();
    return words;
  }
  Word broadcast(Word value, std::uint32_t from = 0) const { return exchange(value)[from]; }
  std::uint32_t ballot(bool vote) const {
    const Word* votes = exchange(vote ? 1 : 0);
    std::uint32_t bits = 0;
    for (std::uint32_t i = 0; i < size(); ++i) bits |= static_cast<std::uint32_t>(votes[i]) << i;
    return bits;
  }

  Meeting* meeting;
  std::uint32_t own;
  std::size_t* exchanges;
};

class Teams : public testing::TestWithParam<std::uint32_t> {
 protected:
  Teams() { gpu_.attach(jobs_); }

  /// A train of random payloads, to the slots from `first` on in a scattered order.
  void place(std::size_t first, std::uint32_t count, std::uint32_t size) {
    const std::uint32_t stride = size + 32;
    const std::span<std::byte> space = jobs_.receive_space(std::size_t{count} * stride);
    jobs_.received(space.size());
    for (std::byte& byte : space) byte = static_cast<std::byte>(random_());
    std::vector<std::uint64_t> addresses;
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t offset = (first + i * 37 % count) * size % device_.size();
      addresses.push_back(address_of(&device_[offset]));
      std::memcpy(&model_[offset], &space[28 + i * stride], size);
    }
    ASSERT_EQ(jobs_.place_train(addresses, space.subspan(28, size), stride), count);
  }

  /// Two teams serve until nothing is left.
  void serve() {
    jobs_.announce();
    std::array<Meeting, 2> meetings{Meeting(GetParam()), Meeting(GetParam())};
    std::vector<std::jthread> threads;
    for (std::uint32_t i = 0; i < 2 * GetParam(); ++i) {
      threads.emplace_back([&, i] {
        std::size_t exchanges = 0;
        const Team team{&meetings.at(i % 2), i / 2, &exchanges};
        while (team.ballot(gpu_.has_work()) != 0) gpu_.step(team);
      });
    }
    threads.clear();
    jobs_.collect();
    EXPECT_TRUE(jobs_.idle());
    EXPECT_EQ(device_, model_);
  }

  FakeGpu gpu_;
  memory::JobQueue jobs_;
  std::vector<std::byte> device_ = std::vector<std::byte>(std::size_t{15} * 2048);
  std::vector<std::byte> model_ = device_;
  std::mt19937 random_{1};  // NOLINT(cert-msc*): the test must repeat.
};

TEST_P(Teams, PlaceTrainsOfEveryWidth) {
  for (const std::uint32_t size : {16U, 48U, 80U, 128U, 240U, 1024U, 2048U}) {
    place(0, std::min(35U, 8192 / size), size);
  }
  serve();
}

TEST_P(Teams, KeepTheLapsOfABufferInOrder) {
  for (std::size_t train = 0; train < 36; ++train) place(train % 9 * 4, 4, 64);
  EXPECT_TRUE(gpu_.is_ordered(10) && !gpu_.is_serial(10));
  serve();
}

INSTANTIATE_TEST_SUITE_P(Of, Teams, testing::Values(5, 32));

}  // namespace
}  // namespace wv::test
