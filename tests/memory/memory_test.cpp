#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "memory/fake_gpu.hpp"
#include "memory/host_range.hpp"
#include "memory/region_table.hpp"
#include "warpverbs/error.hpp"

namespace wv::test {
namespace {

using detail::kJobs;
using memory::JobId;
using memory::Priority;
using memory::Reach;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Bytes = std::vector<std::byte>;

constexpr std::uint64_t kTop = ~std::uint64_t{0};

TEST(RegionTable, AllowsExactlyTheRegisteredRange) {
  memory::RegionTable table;
  const std::uint32_t key = table.add({1000, 100, Access::all});
  const auto allows = [&](std::uint64_t address, std::uint64_t size) {
    return table.check(key, {}, address, size, Access::remote_write) == Reach::host;
  };
  EXPECT_TRUE(allows(1000, 100) && allows(1099, 1) && allows(1100, 0));
  EXPECT_FALSE(allows(999, 1) || allows(999, 2) || allows(1000, 101) || allows(1100, 1));
  EXPECT_FALSE(allows(1001, kTop) || allows(1050, kTop - 49) || allows(kTop, 1002));
}

TEST(RegionTable, ChecksKeyDomainAndEveryRight) {
  memory::RegionTable table;
  const std::uint32_t key = table.add({1000, 100, Access::remote_read, {3}, true});
  EXPECT_EQ(table.check(key, {3}, 1000, 1, Access::remote_read), Reach::gpu);
  EXPECT_EQ(table.check(key, {3}, 1000, 1, Access::none), Reach::gpu);
  EXPECT_EQ(table.check(key, {3}, 1000, 1, Access::remote_read | Access::local_write),
            Reach::denied);
  EXPECT_EQ(table.check(key, {4}, 1000, 1, Access::none), Reach::denied);
  EXPECT_EQ(table.check(key + 1, {3}, 1000, 1, Access::none), Reach::denied);
  table.remove(key);
  EXPECT_EQ(table.check(key, {3}, 1000, 1, Access::none), Reach::denied);
}

TEST(RegionTable, KeysFollowNoPatternWithinATableOrBetweenTables) {
  std::array<memory::RegionTable, 2> tables;
  std::set<std::uint32_t> keys;
  std::set<std::uint32_t> steps;
  std::uint32_t previous = 0;
  std::uint32_t changed_bits = 0;
  for (std::size_t i = 0; i < 200; ++i) {
    const std::uint32_t key = tables[i % 2].add({});
    keys.insert(key);
    steps.insert(key - previous);
    if (i != 0) changed_bits |= key ^ previous;
    previous = key;
  }
  EXPECT_GT(keys.size(), 190U);
  EXPECT_GT(steps.size(), 190U);
  EXPECT_EQ(changed_bits, ~memory::kWindowKeyBit);
}

/// Five pages: writable, read-only, inaccessible, unmapped, writable.
class RequireMapped : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(pages_, MAP_FAILED);
    ASSERT_EQ(::mprotect(detail::at_address(page(1)), size, PROT_READ), 0);
    ASSERT_EQ(::mprotect(detail::at_address(page(2)), size, PROT_NONE), 0);
    ASSERT_EQ(::munmap(detail::at_address(page(3)), size), 0);
  }
  void TearDown() override {
    ::munmap(pages_, 3 * size);
    ::munmap(detail::at_address(page(4)), size);
  }

  std::uint64_t page(std::size_t index) const { return address_of(pages_) + index * size; }
  const std::size_t size = static_cast<std::size_t>(::getpagesize());

 private:
  void* pages_ =
      ::mmap(nullptr, 5 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

TEST_F(RequireMapped, AcceptsARangeOverSeveralMappingsAndAnEmptyOne) {
  EXPECT_NO_THROW(memory::require_mapped(page(0), size, true));
  EXPECT_NO_THROW(memory::require_mapped(page(0) + 1, 2 * size - 1, false));
  EXPECT_NO_THROW(memory::require_mapped(0, 0, true));
}

TEST_F(RequireMapped, RefusesToWriteReadOnlyMemoryAndNamesTheRemedy) {
  EXPECT_THAT([&] { memory::require_mapped(page(0), size + 1, true); },
              ThrowsMessage<Error>(HasSubstr("Access::remote_read")));
}

TEST_F(RequireMapped, RefusesGuardPagesHolesAndRangesThatWrap) {
  EXPECT_THROW(memory::require_mapped(page(1), size + 1, false), Error);
  EXPECT_THROW(memory::require_mapped(page(4) - 1, 2, false), Error);
  EXPECT_THROW(memory::require_mapped(0, 1, false), Error);
  EXPECT_THROW(memory::require_mapped(page(0), kTop, false), Error);
  EXPECT_THROW(memory::require_mapped(kTop - 8, 4, false), Error);
}

TEST_F(RequireMapped, RefusesPagesPastTheEndOfAFile) {
  const int file = ::memfd_create("short", 0);
  ASSERT_EQ(::ftruncate(file, static_cast<off_t>(size)), 0);
  ASSERT_NE(
      ::mmap(detail::at_address(page(0)), 2 * size, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0),
      MAP_FAILED);
  ::close(file);
  EXPECT_NO_THROW(memory::require_mapped(page(0), size, false));
  EXPECT_THAT([&] { memory::require_mapped(page(0), size + 1, false); },
              ThrowsMessage<Error>(HasSubstr("end of its file")));
}

TEST_F(RequireMapped, NeedsNoFreeDescriptor) {
  rlimit usual{};
  ::getrlimit(RLIMIT_NOFILE, &usual);
  const auto accepts = [&](std::size_t index, bool writable) {
    const rlimit none{0, usual.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &none);
    bool accepted = true;
    try {
      memory::require_mapped(page(index), size, writable);
    } catch (const Error&) {
      accepted = false;
    }
    ::setrlimit(RLIMIT_NOFILE, &usual);
    return accepted;
  };
  EXPECT_TRUE(accepts(0, true));
  EXPECT_TRUE(accepts(1, false));
  EXPECT_FALSE(accepts(1, true));
  EXPECT_FALSE(accepts(2, false));
  EXPECT_FALSE(accepts(3, false));
}

TEST(OverlapFilter, NeverMissesAnOverlapThatBruteForceFinds) {
  struct Write {
    std::uint64_t begin;
    std::uint64_t end;
  };
  memory::OverlapFilter filter;
  std::mt19937_64 random(1);  // NOLINT(cert-msc*): the test must repeat.
  std::deque<Write> running;
  std::array<int, 2> truths{};
  for (std::uint64_t job = 0xffff'0000; job <= 0x1'0000'8000; ++job) {
    // These strides make far pages share entries of the filter, and near ones straddle its wrap.
    const std::uint64_t far = random() % 3;
    const std::uint64_t begin = (8190 + far * (8192 - 2731)) * 4096 + random() % 16384;
    const std::uint32_t most = random() % 4 == 0 ? 4096 : 70;
    const auto size = static_cast<std::uint32_t>(1 + random() % most);
    std::uint64_t truth = 0;
    for (std::size_t i = 0; i < running.size(); ++i) {
      if (begin < running[i].end && running[i].begin < begin + size)
        truth = job - running.size() + i;
    }
    const std::uint64_t answer = filter.note(begin, size, job, job - 1 - running.size());
    ASSERT_TRUE(answer >= truth && answer <= job) << "job " << job;
    ++truths[truth != 0 ? 1 : 0];
    running.push_back({begin, begin + size});
    while (!running.empty() && random() % 40 < running.size()) running.pop_front();
  }
  EXPECT_GT(std::ranges::min(truths), 5000);
}

TEST(OverlapFilter, LetsAStreamOfNeighboursAndRetiredRangesThrough) {
  for (const std::uint32_t size : {1U, 24U, 64U, 1000U, 4096U}) {
    memory::OverlapFilter filter;
    for (std::uint64_t job = 1; job <= 2000; ++job) {
      ASSERT_FALSE(filter.note(0x10003 + job * size, size, job, 0)) << size;
    }
    EXPECT_TRUE(filter.note(0x10003 + size, size, 2001, 0));
    EXPECT_FALSE(filter.note(0x10003 + size, size, 2002, 2001));
  }
}

TEST(OverlapFilter, NamesTheLastLapOfABufferAndNotTheLastWrite) {
  memory::OverlapFilter filter;
  for (std::uint64_t job = 1; job <= 2000; ++job) {
    const std::uint64_t overlapped = filter.note(0x10000 + (job - 1) % 512 * 64, 64, job, 0);
    ASSERT_TRUE(job <= 512 ? overlapped == 0 : job - overlapped > 512 - 64) << job;
  }
}

Bytes pattern(std::size_t size, std::size_t start) {
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>((start + i) % 251 + 1);
  return bytes;
}

class JobQueue : public testing::Test {
 protected:
  JobQueue() { gpu.attach(jobs); }

  std::uint64_t at(std::size_t offset) const { return address_of(device.data()) + offset; }
  bool holds(std::size_t offset, const Bytes& bytes) const {
    return std::memcmp(device.data() + offset, bytes.data(), bytes.size()) == 0;
  }
  void finish(std::size_t most = SIZE_MAX) {
    gpu.serve(most);
    jobs.collect();
  }
  memory::Staging staging() { return take_staging(jobs, 1).at(0); }

  /// As a socket would, if there is space; otherwise the bytes stay where they are.
  std::span<const std::byte> receive(const Bytes& bytes) {
    constexpr std::size_t kHeaders = 28;
    const std::span<std::byte> space = jobs.receive_space(65536);
    if (space.empty()) return bytes;
    std::ranges::copy(bytes, &space[kHeaders]);
    jobs.received(kHeaders + bytes.size());
    return space.subspan(kHeaders, bytes.size());
  }

  FakeGpu gpu;
  memory::JobQueue jobs;
  Bytes device = Bytes(65536);
};

TEST_F(JobQueue, HasNoRoomUntilAttached) {
  memory::JobQueue detached;
  EXPECT_FALSE(detached.has_room(1, Priority::response));
  EXPECT_TRUE(detached.receive_space(100).empty());
  EXPECT_FALSE(detached.take_staging());
  EXPECT_FALSE(detached.collect());
}

TEST_F(JobQueue, PlacesAndFetchesEverySizeAndAlignment) {
  for (const std::uint32_t size : {1U, 8U, 47U, 48U, 49U, 129U, 4096U}) {
    for (std::size_t offset = 1; offset <= 16; ++offset) {
      std::ranges::fill(device, std::byte{});
      const Bytes bytes = pattern(size, 120 + offset);
      const JobId job = jobs.place(at(offset), receive(bytes));
      memory::Staging copy = staging();
      jobs.fetch(copy, offset % 16, at(offset), size);
      ASSERT_FALSE(jobs.collect() || jobs.retired(job));
      finish();
      ASSERT_TRUE(jobs.retired(copy.job) && holds(offset, bytes)) << size << " at " << offset;
      ASSERT_EQ(device[offset - 1] | device[offset + size], std::byte{});
      ASSERT_EQ(std::memcmp(copy.bytes + offset % 16, bytes.data(), size), 0);
    }
  }
}

TEST_F(JobQueue, OnlySignalsAtomicsAndOverlappingWritesAreOrdered) {
  EXPECT_FALSE(gpu.is_ordered(jobs.place(at(0), pattern(100, 0))));
  EXPECT_FALSE(gpu.is_ordered(jobs.place(at(100), pattern(8, 0))));
  EXPECT_TRUE(gpu.is_ordered(jobs.place(at(107), pattern(100, 0))));
  EXPECT_TRUE(gpu.is_ordered(jobs.place(at(1000), pattern(8, 0))));
  memory::Staging result = staging();
  jobs.atomic(result, detail::JobKind::fetch_add, at(2000), 1, 0);
  EXPECT_TRUE(gpu.is_ordered(result.job));
  EXPECT_TRUE(gpu.is_ordered(jobs.place(at(2007), pattern(1, 0))));
  finish();
  EXPECT_FALSE(gpu.is_ordered(jobs.place(at(0), pattern(100, 0))));
}

TEST_F(JobQueue, AFullJobRingKeepsAReserveForResponses) {
  const Bytes byte = pattern(1, 0);
  std::size_t count = 0;
  while (jobs.has_room(1, Priority::request)) jobs.place(at(count++), byte);
  EXPECT_EQ(count, kJobs / 8 * 7);
  while (jobs.has_room(1, Priority::response)) jobs.place(at(count++), byte);
  EXPECT_EQ(count, kJobs);
  finish(2);
  EXPECT_TRUE(jobs.has_room(2, Priority::response));
  EXPECT_FALSE(jobs.has_room(3, Priority::response));
  finish();
  EXPECT_TRUE(holds(0, Bytes(kJobs, byte[0])));
}

TEST_F(JobQueue, AFullInboundRingKeepsAReserveAndOverwritesNothingAsItWraps) {
  std::deque<Bytes> waiting;
  std::size_t made = 0;
  const auto fill = [&](Priority priority) {
    const std::size_t before = made;
    for (;; ++made) {
      Bytes bytes(4096 - made % 7, static_cast<std::byte>(made % 251));
      const std::span<const std::byte> payload = receive(bytes);
      if (!jobs.has_room(1, priority)) return made - before;
      jobs.place(at(made % 3 == 0 ? 1 : 0), payload);  // Some must be realigned.
      waiting.push_back(std::move(bytes));
    }
  };
  for (int round = 0; round < 4; ++round) {
    EXPECT_GT(fill(Priority::request), 500U);
    EXPECT_GT(fill(Priority::response), 100U);
    ASSERT_LT(waiting.size(), kJobs / 2) << "it is the bytes that ran out";
    EXPECT_TRUE(jobs.receive_space(65536).empty());
    for (; waiting.size() > 100; waiting.pop_front()) {
      finish(1);
      ASSERT_TRUE(holds((made - waiting.size()) % 3 == 0 ? 1 : 0, waiting.front()));
    }
  }
}

TEST_F(JobQueue, PacketsThatNeedNoJobUseUpNoSpace) {
  const Bytes bytes = pattern(4096, 0);
  jobs.place(at(0), receive(bytes));
  const Bytes other(4096);
  for (int i = 0; i < 5000; ++i) ASSERT_NE(receive(other).data(), other.data());
  finish();
  EXPECT_TRUE(holds(0, bytes));
}

TEST_F(JobQueue, AStagingBufferIsReusedOnlyOnceRecycledAndRetired) {
  std::vector<memory::Staging> all = take_staging(jobs);
  ASSERT_EQ(all.size(), detail::kStagingBuffers);
  jobs.give_back(all[0]);
  EXPECT_FALSE(jobs.take_staging());
  jobs.fetch(all[1], 0, at(0), 100);
  jobs.give_back(all[1]);
  EXPECT_EQ(free_staging(jobs), 1U);
  finish();
  EXPECT_EQ(free_staging(jobs), 2U);
}

TEST_F(JobQueue, CancelledJobsTouchNothingAndStillRetire) {
  // The second lap of the ring carries the other parity.
  for (int lap = 0; lap < 2; ++lap) {
    std::ranges::fill(device, std::byte{});
    const Bytes bytes = pattern(100, 120);
    jobs.place(at(900), bytes);
    jobs.place(at(1000), bytes);
    jobs.place(at(1200), pattern(40, 120));
    memory::Staging result = staging();
    jobs.atomic(result, detail::JobKind::fetch_add, at(1992), 1, 0);
    jobs.place(at(2000), bytes);
    EXPECT_EQ(jobs.last_touching(at(1000), 1000), result.job);
    jobs.cancel(at(1000), 1000);
    finish();
    EXPECT_TRUE(jobs.idle() && holds(900, bytes) && holds(1000, Bytes(1000)) && holds(2000, bytes));
    EXPECT_EQ(jobs.last_touching(at(1000), 1000), 0U);
    while (jobs.last_posted() < kJobs) jobs.place(at(0), pattern(1, 0));
    finish();
  }
}

TEST_F(JobQueue, ANewQueueCarriesOnInALaneThatWasUsedBefore) {
  jobs.place(at(0), pattern(100, 0));
  EXPECT_EQ(gpu.announced(), 0U);
  jobs.announce();
  finish();
  memory::JobQueue next;
  gpu.attach(next);
  EXPECT_EQ(next.place(at(0), pattern(100, 7)), 2U);
  EXPECT_FALSE(next.collect());
  gpu.serve();
  EXPECT_TRUE(next.collect() && next.idle() && holds(0, pattern(100, 7)));
}

// Under ThreadSanitizer, two jobs that overlap without being ordered are a reported race.
TEST_F(JobQueue, SeveralServingThreadsKeepOrderedJobsInOrderOverManyLaps) {
  std::vector<std::jthread> servers(3);
  for (std::jthread& server : servers) {
    server = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        if (gpu.serve(16) == 0) std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    });
  }
  std::mt19937 random(1);  // NOLINT(cert-msc*): the test must repeat.
  Bytes model = device;
  while (jobs.last_posted() < std::uint64_t{3} * kJobs) {
    std::vector<std::pair<memory::Staging, std::uint64_t>> atomics;
    for (int i = 0; i < 400; ++i) {
      const std::size_t offset = random() % 30000;
      const std::size_t size = 1 + random() % 600;
      const Bytes bytes = pattern(size, random());
      jobs.place(at(offset), receive(bytes));
      std::ranges::copy(bytes, &model[offset]);
      if (i % 4 != 0) continue;
      std::uint64_t word = 0;
      std::memcpy(&word, &model[offset / 8 * 8], 8);
      atomics.emplace_back(staging(), word++);
      jobs.atomic(atomics.back().first, detail::JobKind::fetch_add, at(offset / 8 * 8), 1, 0);
      std::memcpy(&model[offset / 8 * 8], &word, 8);
    }
    for (; !jobs.idle(); jobs.collect()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    ASSERT_TRUE(holds(0, model));
    for (const auto& [result, old] : atomics) {
      ASSERT_EQ(std::memcmp(result.bytes, &old, 8), 0);
      jobs.give_back(result);
    }
    jobs.recycle();
  }
}

}  // namespace
}  // namespace wv::test
