#include <gmock/gmock.h>
#include <sched.h>

#include <fstream>
#include <set>

#include "base/ip_address.hpp"
#include "base/library_watch.hpp"
#include "base/log.hpp"
#include "base/refusal.hpp"
#include "base/system.hpp"
#include "base/temporary_folder.hpp"
#include "base/text.hpp"
#include "warpverbs/address.hpp"
#include "warpverbs/status.hpp"

namespace wv::base {
namespace {

using namespace std::chrono_literals;
using test::refusal;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

TEST(LibraryWatch, SeesALibraryThatComesAfterItSaidNo) {
  constexpr const char* kName = "libBrokenLocale.so.1";  // Part of glibc, and never in use.
  LibraryWatch watch(kName);
  EXPECT_FALSE(watch.is_loaded());
  EXPECT_FALSE(watch.is_loaded());
  void* library = ::dlopen(kName, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(library, nullptr);
  EXPECT_TRUE(watch.is_loaded());
  EXPECT_TRUE(watch.is_loaded());
  ::dlclose(library);
}

TEST(Text, SplitTrimsPiecesAndDropsEmptyOnes) {
  EXPECT_THAT(split(" a ,, b c,\r\n", ','), testing::ElementsAre("a", "b c"));
}

TEST(Text, QuoteEscapesControlCharactersAndCutsLongText) {
  EXPECT_EQ(quote("a\x1b[0m\n"), R"("a\x1b[0m\x0a")");
  EXPECT_LT(quote(std::string(5000, 'x')).size(), 120);
}

TEST(Text, CountsAreWholeAndWithinTheirBounds) {
  EXPECT_EQ(parse_count("n", " 18446744073709551615\r", 0, UINT64_MAX), UINT64_MAX);
  for (const char* text : {"", "0", "11", "-1", "2.0", "2 3", "0x2", "18446744073709551617"}) {
    EXPECT_THAT(refusal([&] { parse_count("--n", text, 1, 10); }), StartsWith("--n")) << text;
  }
}

TEST(Text, SizesTakeBinaryUnits) {
  EXPECT_EQ(parse_size("s", "0", 0, UINT64_MAX), 0);
  EXPECT_EQ(parse_size("s", "17 B", 0, UINT64_MAX), 17);
  EXPECT_EQ(parse_size("s", "1.5M", 0, UINT64_MAX), 3U << 19);
  EXPECT_EQ(parse_size("s", "0.1k", 0, UINT64_MAX), 102);
  EXPECT_EQ(parse_size("s", "8gib", 0, UINT64_MAX), 8ULL << 30);
  for (const char* text : {"", "k", "-1", "1.5", "4x", "4kk", "1e30", "inf", "nan", "1,024"}) {
    EXPECT_THAT(refusal([&] { parse_size("--size", text, 0, UINT64_MAX); }),
                AllOf(StartsWith("--size"), HasSubstr(quote(text))));
  }
}

TEST(Text, DurationsTakeUnitsAndDefaultToSeconds) {
  EXPECT_EQ(parse_duration("t", "2.5"), 2500ms);
  EXPECT_EQ(parse_duration("t", "250 MS"), 250ms);
  EXPECT_EQ(parse_duration("t", "10\u00b5s"), 10us);
  EXPECT_EQ(parse_duration("t", "1h"), 1h);
  for (const char* text : {"", "s", "-1s", "1 fortnight", "1e20", "inf", "1m30s"}) {
    EXPECT_THAT(refusal([&] { parse_duration("--time", text); }), StartsWith("--time")) << text;
  }
}

TEST(Text, QuantitiesPrintInTheLargestUnitThatFits) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(3U << 19), "1.5 MiB");
  EXPECT_EQ(format_duration(0s), "0 s");
  EXPECT_EQ(format_duration(1234567ns), "1.23 ms");
  EXPECT_EQ(format_duration(30s), "30 s");
}

IpAddress ip(std::string_view text) { return IpAddress::parse(text).value_or(IpAddress()); }

TEST(IpAddress, OnlyNumericTextParses) {
  EXPECT_EQ(ip("::ffff:10.0.0.1").to_string(), "10.0.0.1");
  EXPECT_EQ(ip("[FD00:0::1]").to_string(), "fd00::1");
  for (const char* text :
       {"", "[]", "[", "10.1", "10.0.0.256", "[10.0.0.1]", "localhost", "1.2.3.4:5"}) {
    EXPECT_FALSE(IpAddress::parse(text)) << text;
  }
  EXPECT_FALSE(IpAddress::parse(std::string_view("1.2.3.4\0x", 9)));
}

TEST(IpAddress, KnowsItsKind) {
  EXPECT_TRUE(ip("127.9.9.9").is_loopback() && ip("::1").is_loopback());
  EXPECT_FALSE(ip("10.0.0.1").is_loopback() || ip("::7f00:1").is_loopback());
  EXPECT_TRUE(ip("fe80::1").is_link_local() && !ip("fd00::1").is_link_local());
  for (const char* text : {"0.0.0.0", "::", "224.0.0.1", "255.255.255.255", "ff02::1"}) {
    EXPECT_FALSE(ip(text).is_unicast()) << text;
  }
}

TEST(SocketAddress, SurvivesTheNativeForm) {
  for (const auto& [host, text] :
       {std::pair("10.0.0.1", "10.0.0.1:4791"), std::pair("fd00::1", "[fd00::1]:4791")}) {
    sockaddr_storage native{};
    SocketAddress{ip(host), 4791}.to_native(native);
    EXPECT_EQ(SocketAddress::from_native(reinterpret_cast<sockaddr&>(native)).to_string(), text);
  }
}

Address longest_address() {
  return {{.ip = "fd00:1111:2222:3333:4444:5555:6666:7777",
           .queue_number = 0xabcdef,
           .first_psn = 0xffffff,
           .mtu = 4096,
           .max_reads = 65535,
           .port = 65535},
          {.token = 0xdeadbeef, .receive_buffer = 0xffffffff}};
}

TEST(Address, SurvivesItsText) {
  const std::string text = longest_address().to_string();
  EXPECT_THAT(text, testing::MatchesRegex("[!-~]{1,199}"));
  const Address copy = Address::parse(" " + text + "\r\n");
  EXPECT_EQ(copy.roce().ip, longest_address().roce().ip);
  EXPECT_EQ(copy.roce().queue_number, 0xabcdef);
  EXPECT_EQ(copy.roce().first_psn, 0xffffff);
  EXPECT_EQ(copy.roce().mtu, 4096);
  EXPECT_EQ(copy.roce().max_reads, 65535);
  EXPECT_EQ(copy.roce().port, 65535);
  EXPECT_EQ(copy.extension().token, 0xdeadbeef);
  EXPECT_EQ(copy.extension().receive_buffer, 0xffffffff);
}

TEST(Address, TextThatIsCutShortOrAddedToIsRefusedWithoutBeingQuoted) {
  const std::string text = longest_address().to_string();
  for (std::size_t size = 0; size < text.size(); ++size) {
    EXPECT_NE(refusal([&] { Address::parse(text.substr(0, size)); }), "") << size;
  }
  for (const char* more : {"0", "/", "/1", " x"}) {
    EXPECT_THAT(refusal([&] { Address::parse(text + more); }),
                AllOf(HasSubstr("not a queue address"), Not(HasSubstr("deadbeef"))));
  }
}

TEST(Address, AnotherVersionIsNamed) {
  EXPECT_THAT(refusal([] { Address::parse("wv2/anything"); }), HasSubstr("\"wv2\""));
}

TEST(Address, AFieldOutOfRangeIsNamed) {
  const auto refusal_of = [](const RoceEndpoint& end) {
    return refusal([&] { return Address(end); });
  };
  EXPECT_EQ(refusal_of({.ip = "10.0.0.1", .queue_number = 2}), "");
  EXPECT_THAT(refusal_of({.ip = "node7", .queue_number = 2}), HasSubstr("\"node7\""));
  EXPECT_THAT(refusal_of({.ip = "0.0.0.0", .queue_number = 2}), HasSubstr("ip is"));
  EXPECT_THAT(refusal_of({.ip = "::1", .queue_number = 1}), HasSubstr("queue_number"));
  EXPECT_THAT(refusal_of({.ip = "::1", .queue_number = 1 << 24}), HasSubstr("queue_number"));
  EXPECT_THAT(refusal_of({.ip = "::1", .queue_number = 2, .first_psn = 1 << 24}),
              HasSubstr("first_psn"));
  EXPECT_THAT(refusal_of({.ip = "::1", .queue_number = 2, .mtu = 3}), HasSubstr("ibv_mtu"));
  EXPECT_THAT(refusal_of({.ip = "::1", .queue_number = 2, .max_reads = 0}), HasSubstr("max_reads"));
  EXPECT_THAT(refusal_of({.ip = "::1", .queue_number = 2, .port = 0}), HasSubstr("port"));
}

TEST(Status, EachHasItsOwnNameAndSentence) {
  std::set<std::string> words;
  constexpr int kCount = static_cast<int>(Status::interrupted) + 1;
  for (int code = 0; code < kCount; ++code) {
    words.insert({to_string(static_cast<Status>(code)), describe(static_cast<Status>(code))});
  }
  EXPECT_EQ(words.size(), 2 * kCount);
  EXPECT_STREQ(to_string(Status::peer_dead), "peer_dead");
  EXPECT_STREQ(to_string(static_cast<Status>(200)), "unknown");
}

TEST(Log, WritesOnlyWhatTheThresholdLetsThrough) {
  testing::internal::CaptureStderr();
  log(LogLevel::warning, LogLevel::warning, "shown {}");
  log(LogLevel::warning, LogLevel::info, "hidden");
  log(LogLevel::off, LogLevel::error, "hidden");
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(StartsWith("warpverbs"), testing::EndsWith("warning: shown {}\n"),
                    Not(HasSubstr("hidden"))));
}

TEST(LogDeathTest, WorksAfterStaticObjectsAreDestroyed) {
  const auto log_at_exit = [] {
    // Registered before the logger is made, so it runs after anything that the logger registers.
    if (std::atexit([] { log(LogLevel::error, LogLevel::error, "last words"); }) != 0) return;
    log(LogLevel::error, LogLevel::error, "first words");
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(log_at_exit(), testing::ExitedWithCode(0), "last words");
}

TEST(System, RandomNumbersUseEveryBit) {
  std::uint32_t ones = 0;
  std::uint32_t zeros = 0;
  for (int i = 0; i < 100; ++i) {
    ones |= unpredictable_u32();
    zeros |= ~unpredictable_u32();
  }
  EXPECT_EQ(ones & zeros, 0xffffffff);
}

TEST(System, UsableCoresFollowTheAffinityMask) {
  cpu_set_t all{};
  cpu_set_t one{};
  ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(usable_cores(), 1);
  sched_setaffinity(0, sizeof all, &all);
}

TEST(System, TheTightestQuotaOfACgroupAndItsAncestorsCounts) {
  const test::TemporaryFolder folder;
  const auto cores_in = [&folder](const char* membership) {
    std::ofstream(folder / "membership") << membership;
    return cgroup_cores(folder / "membership", folder / "");
  };
  std::filesystem::create_directories(folder / "job/step");
  std::filesystem::create_directories(folder / "cpu/old");
  std::ofstream(folder / "job/cpu.max") << "350000 100000\n";
  std::ofstream(folder / "job/step/cpu.max") << "max 100000\n";
  std::ofstream(folder / "cpu/old/cpu.cfs_quota_us") << "50000\n";
  std::ofstream(folder / "cpu/old/cpu.cfs_period_us") << "100000\n";
  EXPECT_EQ(cores_in("0::/job/step\n"), 3);
  EXPECT_EQ(cores_in("5:cpuset:/job\n4:cpu,cpuacct:/old\n"), 1);
  EXPECT_EQ(cores_in("0::/\n"), std::nullopt);
}

}  // namespace
}  // namespace wv::base
