#include "link/pfc.hpp"

#include <gmock/gmock.h>
#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>

namespace wv::link {
namespace {

std::string raw(const auto& value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

std::string attribute(int type, const std::string& payload) {
  std::string bytes = raw(nlattr{static_cast<std::uint16_t>(sizeof(nlattr) + payload.size()),
                                 static_cast<std::uint16_t>(type)}) +
                      payload;
  bytes.resize(NLA_ALIGN(bytes.size()));
  return bytes;
}

std::string netlink_message(std::uint16_t type, const std::string& body) {
  return raw(nlmsghdr{static_cast<std::uint32_t>(sizeof(nlmsghdr) + body.size()), type, 0, 0, 0}) +
         body;
}

std::string dcb_reply(const std::string& attributes) {
  return netlink_message(RTM_GETDCB,
                         raw(dcbmsg{}) + attribute(DCB_ATTR_IFNAME, {"eth0", 5}) + attributes);
}

PfcReport pfc_in(const std::string& reply) {
  return parse_pfc_reply(std::as_bytes(std::span(reply)));
}

/// The peer's state comes first, and differs.
std::string ieee_reply(std::uint8_t enabled, int nested_flag = 0) {
  const ieee_pfc peer{8, 0xff, 0, 0, {}, {}};
  const ieee_pfc own{8, enabled, 0, 0, {0, 0, 0, 5'000'000'000, 1}, {0, 0, 0, 7}};
  return dcb_reply(
      attribute(DCB_ATTR_IEEE | nested_flag, attribute(DCB_ATTR_IEEE_ETS, raw(ieee_ets{})) +
                                                 attribute(DCB_ATTR_IEEE_PEER_PFC, raw(peer)) +
                                                 attribute(DCB_ATTR_IEEE_PFC, raw(own))));
}

TEST(Pfc, AnIeeeReplyGivesPrioritiesAndPauses) {
  EXPECT_EQ(pfc_in(ieee_reply(0x18)).to_string(),
            "on for priorities 3,4 (IEEE), 5000000001 pause(s) sent and 7 received");
  EXPECT_THAT(pfc_in(ieee_reply(0, NLA_F_NESTED)).to_string(), testing::StartsWith("off (IEEE)"));
  const Pfc state = pfc_in(ieee_reply(0x18)).state.value_or(Pfc());
  EXPECT_THAT(state.pauses.value_or(Pfc::Pauses()).received,
              testing::ElementsAre(0, 0, 0, 7, 0, 0, 0, 0));
}

TEST(Pfc, ACeeReplyGivesPrioritiesAlone) {
  std::string priorities;
  for (int type = DCB_PFC_UP_ATTR_0; type <= DCB_PFC_UP_ATTR_7; ++type) {
    priorities += attribute(type, raw(type == DCB_PFC_UP_ATTR_7));
  }
  EXPECT_EQ(pfc_in(dcb_reply(attribute(DCB_ATTR_CEE, attribute(DCB_ATTR_CEE_PFC, priorities))))
                .to_string(),
            "on for priority 7 (CEE)");
}

TEST(Pfc, AReplyWithoutItSaysWhy) {
  EXPECT_EQ(pfc_in(dcb_reply(attribute(DCB_ATTR_IEEE, ""))).to_string(), "the driver reports none");
  EXPECT_THAT(pfc_in(netlink_message(NLMSG_ERROR, raw(nlmsgerr{-EPERM, {}}))).to_string(),
              testing::HasSubstr("not permitted"));
}

TEST(Pfc, AReplyThatIsCutGivesNothing) {
  const std::string whole = ieee_reply(0x08);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(pfc_in(whole.substr(0, size)).state) << size;
    EXPECT_FALSE(
        pfc_in(netlink_message(RTM_GETDCB, whole.substr(sizeof(nlmsghdr), size / 2))).state);
  }
}

TEST(Pfc, LoopbackHasNone) {
  EXPECT_EQ(query_pfc("lo").to_string(), "the driver reports none");
  EXPECT_EQ(query_pfc("lo:1").to_string(), "the driver reports none");
}

}  // namespace
}  // namespace wv::link
