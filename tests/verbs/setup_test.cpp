// What the verbs path chooses, and what it says, on hosts that the mock makes up.
#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>

#include "api/fixture.hpp"
#include "base/temporary_folder.hpp"
#include "support/pattern.hpp"
#include "verbs/ports.hpp"
#include "verbs/rig.hpp"
#include "warpverbs/world.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Settings settings_for(const std::string& device, Path path = Path::verbs) {
  Settings settings = test_settings();
  settings.path = path;
  settings.device = device;
  return settings;
}

Layout on(const std::string& device) { return {.settings = settings_for(device)}; }

MockDevice infiniband(const char* name, std::uint16_t lid, const char* gid) {
  return {name, {{.gids = {{gid, IBV_GID_TYPE_IB}}, .lid = lid}}};
}

testing::AssertionResult carries_everything(Gpu& gpu, const Layout& first, const Layout& second) {
  const Sweep sweep{.largest = 5000};
  Pair pair(gpu, with_room_for(sweep, first), with_room_for(sweep, second));
  const std::string trouble = run(
      gpu, kCpu,
      {every_operation(pair.a, Poster::cpu, sweep), every_operation(pair.b, Poster::cpu, sweep)});
  return no(trouble + pair.differences());
}

TEST(Choice, TakesTheActivePortNearestTheGpu) {
  const TemporaryFolder folder;
  const std::filesystem::path root = folder / "sys";
  const auto place = [&](const std::string& link, const std::string& below, int node) {
    const std::filesystem::path device = root / "devices" / below;
    std::filesystem::create_directories(device);
    std::filesystem::create_directories((root / link).parent_path());
    std::filesystem::create_directory_symlink(device, root / link);
    std::ofstream(device / "numa_node") << node;
  };
  place("bus/pci/devices/0000:1b:00.0", "pci0/switch0/gpu", 0);
  place("bus/pci/devices/0000:2b:00.0", "pci0/switch1/gpu", 0);
  place("bus/pci/devices/0000:9b:00.0", "pci9/gpu", 1);
  MockHost host{.devices = {}, .sysfs = root};
  for (const std::string below : {"pci0/switch0/a", "pci0/switch0/b", "pci0/switch1/c", "pci8/d"}) {
    const std::string name = below.substr(below.size() - 1);
    place(name + "/device", below, name == "d" ? 1 : 0);
    host.devices.push_back({.name = name, .folder = root / name});
  }
  host.devices[0].ports = {{.state = IBV_PORT_DOWN}};
  host.devices[1].ports = {{.state = IBV_PORT_DOWN}, {}};
  host.devices[2].ports = {{.speed = 64}};
  const MockVerbs mock(host);
  const auto choice = [](const char* gpu) {
    const verbs::Port port = verbs::choose_port(verbs::library(), {}, [gpu] { return gpu; });
    return port.device + std::to_string(port.number) + ": " + port.why;
  };
  EXPECT_THAT(choice("0000:1B:00.0"), HasSubstr("b2: the nearest to the GPU at 0000:1b:00.0"));
  EXPECT_THAT(choice("0000:2B:00.0"), HasSubstr("c1: the nearest"));
  EXPECT_THAT(choice("0000:9B:00.0"), HasSubstr("d1: the nearest"));
  EXPECT_THAT(choice(""), HasSubstr("c1: the first of the fastest"));
}

TEST(Choice, TakesARoutableRoceV2GidUnlessOneIsNamed) {
  MockHost host;
  host.devices[0].ports[0].gids = {
      {"fe80::1", IBV_GID_TYPE_ROCE_V1},  {"fe80::1"},  {""},        {"fd00::1"},
      {"10.0.0.1", IBV_GID_TYPE_ROCE_V1}, {"10.0.0.1"}, {"10.1.0.1"}};
  const MockVerbs mock(host);
  Settings settings = settings_for("");
  EXPECT_EQ(Nic(settings).info().gid_index, 5);
  EXPECT_EQ(Nic(settings).info().ip, "10.0.0.1");
  settings.address = "fd00::1";
  EXPECT_EQ(Nic(settings).info().gid_index, 3);
  EXPECT_EQ(Nic(settings_for("mock0:1:4")).info().gid_index, 4);
}

TEST(Choice, WarnsThatADeviceThatWasAskedForSuffersNoFaults) {
  const MockVerbs mock{MockHost()};
  Settings settings = settings_for("");
  settings.log = LogLevel::warning;
  settings.faults.drop = 0.5;
  testing::internal::CaptureStderr();
  EXPECT_EQ(Nic(settings).info().path, Path::verbs);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("have no effect on mock0"));
}

TEST(Choice, SaysWhatIsWrongWithEachPortAndWithTheSetting) {
  MockHost host;
  host.devices[0].ports = {{.state = IBV_PORT_DOWN},
                           {.lid = 1, .state = IBV_PORT_INIT},
                           {.gids = {{"fe80::1", IBV_GID_TYPE_ROCE_V1}}}};
  const MockVerbs mock(host);
  for (const auto& [device, words] : std::vector<std::pair<std::string, std::string>>{
           {"",
            "mock0 port 1 is down; mock0 port 2 waits for a subnet manager; mock0 port 3 has no "
            "RoCEv2"},
           {"mlx5_0", "there is no device \"mlx5_0\"; this host has mock0"},
           {"mock0:4", "only 3 port(s)"},
           {"mock0:3:1", "no GID at that index"},
           {"mock0:one", "WARPVERBS_DEVICE's port"},
           {"mock0:1:2:3", "is not NAME"}}) {
    const Settings settings = settings_for(device);
    EXPECT_THAT([&] { return Nic(settings); }, is_refused_with(words));
  }
}

TEST(Choice, AutoTakesHardwareButNeverASoftwareDevice) {
  for (const std::string name : {"mlx5_0", "wv0", "rxe0"}) {
    const MockVerbs mock({.devices = {{name}}});
    const QueueInfo queue = Nic(settings_for("", Path::automatic)).create_queue().info();
    EXPECT_EQ(queue.path, name == "mlx5_0" ? Path::verbs : Path::roce);
    EXPECT_THAT(queue.path_reason,
                HasSubstr(name == "mlx5_0" ? "mlx5_0 port 1 is active" : name + " is software"));
    EXPECT_EQ(Nic(settings_for(name, Path::automatic)).info().path,
              name == "wv0" ? Path::roce : Path::verbs);
    EXPECT_EQ(Nic(settings_for("")).info().device, name);
  }
}

TEST(Memlock, IsExplainedAndKeepsAutoOnTheRocePath) {
  const MockVerbs mock({.memlock = 256U << 10});
  Nic nic(settings_for(""));
  std::vector<std::byte> bytes(1U << 20);
  const auto explains = testing::ThrowsMessage<Error>(
      AllOf(HasSubstr("may lock only 256 KiB"), HasSubstr("ulimit -l unlimited")));
  EXPECT_THAT([&] { nic.register_memory(bytes.data(), bytes.size()); }, explains);
  EXPECT_THAT([&] { nic.create_queue(); }, explains);
  EXPECT_EQ(nic.register_memory(bytes.data(), 4096).span().size(), 4096U);
  const NicInfo automatic = Nic(settings_for("", Path::automatic)).info();
  EXPECT_EQ(automatic.path, Path::roce);
  EXPECT_THAT(automatic.path_reason, HasSubstr("may lock only 256 KiB"));
}

TEST(InfiniBand, IsAddressedByLidAndByGidWhereThePortRequiresIt) {
  for (const bool requires_gid : {false, true}) {
    MockHost host{.devices = {infiniband("a", 7, "fe80::a"), infiniband("b", 9, "fe80::b")}};
    for (MockDevice& device : host.devices) device.ports[0].requires_gid = requires_gid;
    host.devices[1].ports[0].mtu = IBV_MTU_2048;
    Rig rig(host, Offer::nothing);
    EXPECT_TRUE(carries_everything(rig, on("a"), on("b")));
    const ibv_qp_attr route = MockVerbs::record().routes.at(0);
    EXPECT_EQ(route.ah_attr.dlid, 9);
    EXPECT_EQ(route.ah_attr.is_global != 0, requires_gid);
    EXPECT_EQ(route.path_mtu, IBV_MTU_2048);
  }
}

TEST(Connecting, NamesTheMismatch) {
  const MockVerbs mock({.devices = {infiniband("a", 7, "fe80::a"),
                                    infiniband("far", 7, "fec0::a"),
                                    {"four"},
                                    {"six", {{.gids = {{"fd00::1"}}}}}}});
  const auto connecting = [](const Settings& from, const Settings& to) {
    return [=] { Nic(from).create_queue().connect(Nic(to).create_queue().address()); };
  };
  const Settings four = settings_for("four");
  const Settings roce = settings_for("", Path::roce);
  EXPECT_THAT(connecting(settings_for("a"), four), is_refused_with("the other on Ethernet"));
  EXPECT_THAT(connecting(settings_for("a"), settings_for("far")), is_refused_with("subnets"));
  EXPECT_THAT(connecting(four, settings_for("six")), is_refused_with("the other IPv6"));
  EXPECT_THAT(connecting(four, roce), is_refused_with("it is on the roce path"));
  EXPECT_THAT(connecting(roce, four), is_refused_with("it is on the verbs path"));

  Queue queue = Nic(settings_for("a")).create_queue();
  const std::string text = queue.address().to_string();
  for (std::size_t size = 0; size < text.size(); ++size) {
    EXPECT_THROW(Address::parse(text.substr(0, size)), Error) << size;
  }
  queue.connect(Address::parse(text));
  EXPECT_THAT([&] { queue.connect(queue.address()); },
              is_refused_with("already connected to LID 7"));
}

TEST(Limits, WhatADeviceCannotDoIsStaged) {
  Rig rig(MockHost{.devices = {{.has_atomics = false, .max_message = 2000}}}, Offer::peermem);
  EXPECT_TRUE(carries_everything(rig, {}, {.memory = MemoryKind::gpu}));

  Pair pair(rig, {});
  std::vector<Span> parts;
  parts.reserve(kMaxSegments);
  for (std::size_t i = 0; i < kMaxSegments; ++i) parts.push_back(pair.a.source.span(10 * i, 10));
  pair.a.queue.write(pair.a.peer.target, std::span(parts).first(8));
  EXPECT_EQ(pair.a.queue.wait(pair.a.queue.write(pair.a.peer.target.subspan(200), parts)),
            Status::ok);
  pair.b.expect(0, 80, pair.a.seed, 0, "the list that the device takes");
  pair.b.expect(200, 160, pair.a.seed, 0, "the longer list");
  EXPECT_TRUE(no(pair.differences()));
  EXPECT_EQ(pair.a.queue.counters().staged_requests, 1U);
}

TEST(Staging, HoldsBackOnlyItsOwnQueueWhileTheGpuStallsAndBlamesTheRightEnd) {
  Rig rig(MockHost(), Offer::nothing);
  const Layout sender{.size = 12U << 20};  // More than a lane can buffer.
  Pair pair(rig, sender,
            {.memory = MemoryKind::gpu, .signal_memory = MemoryKind::host, .size = sender.size});
  Side& a = pair.a;
  Queues inward(pair, {.timeout = 200ms});
  Queues outward(pair, {}, {.timeout = 200ms});
  rig.set_stalled(true);
  const Ticket remote = inward.a.write(a.peer.target, a.source.span(0, 100));
  const Ticket local = outward.b.write(pair.b.peer.target, pair.b.source.span(0, 100));
  a.queue.write(a.peer.target, a.source.span(), then_add(a.peer.signal(0), 1));
  EXPECT_EQ(inward.a.wait(remote, patience()), Status::peer_slow);
  EXPECT_EQ(outward.b.wait(local, patience()), Status::gpu_stalled);
  EXPECT_EQ(Queues(pair).run(op::signal(then_add(a.peer.signal(1), 1))), Status::ok);
  EXPECT_EQ(pair.b.signal_value(0), 0U);

  rig.set_stalled(false);
  EXPECT_EQ(pair.b.queue.wait(pair.b.signal(0), 1), Status::ok);
  EXPECT_EQ(std::memcmp(pair.b.target.span().data(), a.source.span().data(), sender.size), 0);
}

TEST(GpuDirect, TriesDmaBufThenPeermemThenStagesAndSaysSo) {
  const auto outcome = [](const MockHost& host, Offer offer) {
    Rig rig(host, offer);
    Nic nic = rig.make_nic(settings_for(""));
    const Region region = nic.register_memory(rig.allocate(MemoryKind::gpu, 100), 100);
    std::vector<std::string> steps = MockVerbs::record().gpu_registrations;
    // The word that flushes read takes the same steps again.
    if (region.span().gpu_direct()) steps.resize(steps.size() / 2);
    steps.push_back(nic.info().gpu_memory);
    return steps;
  };
  EXPECT_THAT(outcome({}, Offer::dma_buf), ElementsAre("dma-buf", "GPUDirect through dma-buf"));
  EXPECT_THAT(outcome({.takes_dma_buf = false}, Offer::dma_buf),
              ElementsAre("dma-buf", "peermem", "GPUDirect through nvidia-peermem"));
  EXPECT_THAT(outcome({}, Offer::peermem),
              ElementsAre("peermem", "GPUDirect through nvidia-peermem"));
  EXPECT_THAT(
      outcome({.takes_dma_buf = false, .has_peermem = false}, Offer::dma_buf),
      ElementsAre("dma-buf", "peermem", AllOf(HasSubstr("staged"), HasSubstr("Bad address"))));
  EXPECT_THAT(outcome({.devices = {{"wv0"}}}, Offer::dma_buf), ElementsAre(HasSubstr("staged")));
}

TEST(GpuDirect, FlushesBeforeASignalUnlessTheGpuKeepsTheOrderItself) {
  for (const bool ordered : {false, true}) {
    for (const MemoryKind signals : {MemoryKind::gpu, MemoryKind::pinned}) {
      Rig rig(MockHost{.gpu_orders_writes = ordered}, Offer::dma_buf);
      Pair pair(rig, {.memory = MemoryKind::gpu, .signal_memory = signals});
      Script writer(pair.a.queue);
      writer.post(op::write(pair.a.peer.target, pair.a.source.span(0, 100),
                            then_set(pair.a.peer.signal(0), 1)));
      Script reader(pair.b.queue);
      reader.wait(pair.b.signal(0), 1).check(pair.b.target.span(0, 100), pair.a.seed);
      EXPECT_TRUE(no(run(rig, kThread, {writer.wait(), reader})));
      EXPECT_EQ(MockVerbs::record().flushes == 0, ordered && signals == MemoryKind::gpu);
    }
  }
}

TEST(GpuDirect, AWriteWithoutASignalIsNotFlushed) {
  Rig rig(MockHost(), Offer::dma_buf);
  Pair pair(rig, {.memory = MemoryKind::gpu});
  Side& a = pair.a;
  EXPECT_EQ(a.queue.wait(a.queue.write(a.peer.target, a.source.span(0, 100))), Status::ok);
  EXPECT_EQ(*pair.b.target.span().data<std::uint64_t>(),
            kPoisonWord);  // So the mock tests flushes.
  EXPECT_EQ(a.queue.wait(a.queue.signal(then_set(a.peer.signal(0), 1))), Status::ok);
  EXPECT_EQ(*pair.b.target.span().data<std::uint64_t>(), pattern_word(a.seed, 0));
}

/// Forms a world, and has each rank write to the next. Returns the path and reason of each one's
/// NIC, or its error.
std::vector<std::string> paths_of(const std::vector<Settings>& ranks) {
  std::promise<std::uint16_t> listening;
  const std::shared_future<std::uint16_t> port = listening.get_future();
  const int size = static_cast<int>(ranks.size());
  const auto live = [&](int rank) -> std::string {
    WorldOptions options{.rank = rank, .size = size, .settings = ranks[rank]};
    options.root = "127.0.0.1:" + std::to_string(rank == 0 ? 0 : port.get());
    options.on_listening = [&](std::uint16_t chosen) { listening.set_value(chosen); };
    try {
      World world(options);
      int word = -1;
      const Window window = world.expose(&word, sizeof word);
      Queue next = world.connect((rank + 1) % size);
      EXPECT_EQ(next.wait(next.write_inline(window.remote((rank + 1) % size), &rank, sizeof rank)),
                Status::ok);
      world.barrier();
      const NicInfo nic = world.nic().info();
      EXPECT_EQ(next.info().path, nic.path == Path::verbs ? Path::verbs : Path::local);
      return std::string(to_string(nic.path)) + ": " + nic.path_reason;
    } catch (const Error& error) {
      return error.what();
    }
  };
  std::vector<std::future<std::string>> running;
  running.reserve(size);
  for (int rank = 0; rank < size; ++rank)
    running.push_back(std::async(std::launch::async, live, rank));
  std::vector<std::string> paths;
  paths.reserve(size);
  for (std::future<std::string>& each : running) paths.push_back(each.get());
  return paths;
}

TEST(Ranks, ShareTheVerbsPathOrAllLeaveIt) {
  using testing::Each;
  using testing::StartsWith;
  const MockVerbs mock(
      {.devices = {{"a"}, infiniband("ib", 7, "fe80::a"), {"apart", {{.fabric = 1}}}}});
  const Settings a = settings_for("a", Path::automatic);
  EXPECT_THAT(paths_of({a, a, a}), Each(StartsWith("verbs: a port 1")));
  EXPECT_THAT(paths_of({a, settings_for("absent", Path::automatic), a}),
              Each(AllOf(StartsWith("roce: "), HasSubstr("there is no device \"absent\""))));
  EXPECT_THAT(paths_of({a, settings_for("ib", Path::automatic)}),
              Each(AllOf(StartsWith("roce: "), HasSubstr("the other on Ethernet"))));
  Settings apart = settings_for("apart", Path::automatic);
  Settings impatient = a;
  apart.peer_timeout = impatient.peer_timeout = 500ms;
  apart.path = Path::verbs;
  EXPECT_THAT(paths_of({impatient, apart}), Each(AllOf(HasSubstr("cannot take the verbs path"),
                                                       HasSubstr("does not reach rank"))));
}

}  // namespace
}  // namespace wv::test
