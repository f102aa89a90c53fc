#include "link/nearness.hpp"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <vector>

#include "base/temporary_folder.hpp"

namespace wv::link {
namespace {

/// Two switches under one root on node 0, and two more roots on node 1.
class NearestInterface : public testing::Test {
 protected:
  NearestInterface() {
    add_gpu("0000:1b:00.0", "pci0000:10/0000:10:01.0/0000:11:00.0", 0);
    add_gpu("0000:2b:00.0", "pci0000:10/0000:10:01.0/0000:21:00.0", 0);
    add_gpu("0000:9b:00.0", "pci0000:90/0000:90:01.0", 1);
    add_interface("a0", add_device("pci0000:10/0000:10:01.0/0000:11:00.0/0000:1a:00.0", 0));
    add_interface("a1", add_device("pci0000:10/0000:10:01.0/0000:11:00.0/0000:1a:00.1", 0));
    add_interface("b0", add_device("pci0000:10/0000:10:01.0/0000:21:00.0/0000:2a:00.0", 0));
    add_interface("virtual", add_device("pci0000:a0/0000:a0:01.0", 1) + "/virtio0");
    link("class/net/bond0/lower_b0", root_ + "/class/net/b0");
    link("class/net/vlan7/lower_bond0", root_ + "/class/net/bond0");
    std::filesystem::create_directories(root_ + "/class/net/lo");
  }

  std::size_t nearest(const std::vector<std::string>& names, std::string_view gpu) const {
    return nearest_interface(names, gpu, root_);
  }

 private:
  void link(const std::string& name, const std::string& target) const {
    const std::filesystem::path path = root_ + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::filesystem::create_directories(target);
    std::filesystem::create_directory_symlink(target, path);
  }
  std::string add_device(const std::string& path, int node) const {
    std::string place = root_ + "/devices/" + path;
    std::filesystem::create_directories(place);
    std::ofstream(place + "/numa_node") << node << '\n';
    return place;
  }
  void add_gpu(const std::string& bus_id, const std::string& bridge, int node) const {
    link("bus/pci/devices/" + bus_id, add_device(bridge + "/" + bus_id, node));
  }
  void add_interface(const std::string& name, const std::string& place) const {
    link("class/net/" + name + "/device", place);
  }

  test::TemporaryFolder folder_;
  std::string root_ = folder_ / "sys";
};

TEST_F(NearestInterface, SharesTheMostBridgesWithTheGpu) {
  EXPECT_EQ(nearest({"lo", "virtual", "b0", "a0"}, "0000:1B:00.0"), 3U);
  EXPECT_EQ(nearest({"lo", "virtual", "b0", "a0"}, "0000:2b:00.0"), 2U);
}

TEST_F(NearestInterface, IsOnTheGpusNumaNodeWhenNoBridgeIsShared) {
  EXPECT_EQ(nearest({"a0", "virtual", "b0"}, "0000:9b:00.0"), 1U);
}

TEST_F(NearestInterface, MayBeStackedOnAnother) {
  EXPECT_EQ(nearest({"a0", "vlan7"}, "0000:2b:00.0"), 1U);
}

TEST_F(NearestInterface, IsTheFirstOnATieOrWhenNothingIsKnown) {
  EXPECT_EQ(nearest({"b0", "a1", "a0"}, "0000:1b:00.0"), 1U);
  EXPECT_EQ(nearest({"lo", "a0"}, ""), 0U);
  EXPECT_EQ(nearest({"lo", "a0"}, "0000:ff:00.0"), 0U);
  EXPECT_EQ(nearest({"missing", "lo"}, "0000:1b:00.0"), 0U);
  EXPECT_EQ(nearest({}, "0000:1b:00.0"), 0U);
}

}  // namespace
}  // namespace wv::link
