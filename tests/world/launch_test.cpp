// What is read before any socket opens: launchers' variables, node lists and the root.
#include <cstdlib>
#include <set>

#include "world/launcher.hpp"
#include "world/node_list.hpp"
#include "world/ranks.hpp"
#include "world/root_address.hpp"

namespace wv::world {
namespace {

using namespace std::chrono_literals;
using test::refusal;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using Variables = decltype(Environment::variables);

/// As a launcher does: its own variables replace those that it inherited.
Variables operator+(Variables outer, const Variables& inner) {
  for (const auto& [name, text] : inner) outer[name] = text;
  return outer;
}

Variables sbatch() {
  return {{"SLURM_JOB_ID", "812"},
          {"SLURM_PROCID", "0"},
          {"SLURM_NTASKS", "16"},
          {"SLURM_JOB_NODELIST", "gpu[01-04,07]"}};
}

Variables srun() {
  return sbatch() + Variables{{"SLURM_STEP_ID", "3"},
                              {"SLURM_PROCID", "5"},
                              {"SLURM_STEP_NUM_TASKS", "8"},
                              {"SLURM_STEP_NODELIST", "gpu[03-04]"}};
}

Variables open_mpi() {
  return {{"OMPI_COMM_WORLD_RANK", "2"},
          {"OMPI_COMM_WORLD_SIZE", "4"},
          {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
          {"PMIX_NAMESPACE", "1286209537"},
          {"OMPI_MCA_orte_hnp_uri", "1286209536.0;tcp://10.0.0.1,10.1.0.1:48343;tcp6://[fd::1]:5"}};
}

Variables hydra() { return {{"PMI_RANK", "1"}, {"PMI_SIZE", "6"}, {"MPI_LOCALNRANKS", "3"}}; }

Variables torchrun() {
  return {{"TORCHELASTIC_RUN_ID", "none"}, {"RANK", "9"},           {"WORLD_SIZE", "32"},
          {"LOCAL_WORLD_SIZE", "4"},       {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}};
}

WorldOptions read(const Variables& variables) { return options_from({variables}); }

std::tuple<int, int, std::string> shape(const Variables& variables) {
  const WorldOptions options = read(variables);
  return {options.rank, options.size, options.root};
}

std::string complaint(const Variables& variables) {
  return refusal([&] { read(variables); });
}

TEST(Launchers, NoLauncherGivesAWorldOfOne) {
  EXPECT_THAT(shape({}), FieldsAre(0, 1, "127.0.0.1"));
}

TEST(Launchers, APlainProgramInAnAllocationIsAWorldOfOne) {
  EXPECT_EQ(read(sbatch()).size, 1);
  EXPECT_EQ(read(srun() + Variables{{"SLURM_STEP_ID", "4294967290"}}).size, 1);
}

TEST(Launchers, SrunPutsRankZeroOnTheFirstNodeOfTheStep) {
  EXPECT_THAT(shape(srun()), FieldsAre(5, 8, "gpu03"));
  EXPECT_EQ(read(srun() + Variables{{"SLURM_STEP_NODELIST", ""}}).root, "gpu01");
  EXPECT_EQ(read(srun() + Variables{{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}}).root, "gpu03");
}

TEST(Launchers, OpenMpiRanksLookForRankZeroWhereMpirunIs) {
  EXPECT_THAT(shape(open_mpi()), FieldsAre(2, 4, "10.0.0.1,10.1.0.1,fd::1"));
  const Variables five{{"OMPI_MCA_orte_hnp_uri", ""}, {"PMIX_NAMESPACE", "prterun-gpu-a-771@1"}};
  EXPECT_EQ(read(open_mpi() + five).root, "gpu-a");
}

TEST(Launchers, HydraRanksLookForRankZeroWhereMpiexecIs) {
  const WorldOptions one = options_from({hydra(), {"proxy", "--control-port", "head:44957"}});
  const WorldOptions two = options_from({hydra(), {"proxy", "--control-port", "head:44958"}});
  EXPECT_THAT(std::tie(one.rank, one.size, one.root), FieldsAre(1, 6, "head"));
  EXPECT_NE(one.job, two.job);
}

TEST(Launchers, TorchrunLeavesMasterPortToTorch) {
  EXPECT_THAT(shape(torchrun()), FieldsAre(9, 32, "head"));
}

TEST(Launchers, AJobOnOneHostStaysOnLoopback) {
  EXPECT_EQ(read(srun() + Variables{{"SLURM_STEP_NODELIST", "gpu03"}}).root, "127.0.0.1");
  EXPECT_EQ(read(open_mpi() + Variables{{"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}}).root, "127.0.0.1");
  EXPECT_EQ(read(hydra() + Variables{{"MPI_LOCALNRANKS", "6"}}).root, "127.0.0.1");
  EXPECT_EQ(read(torchrun() + Variables{{"LOCAL_WORLD_SIZE", "32"}}).root, "127.0.0.1");
}

TEST(Launchers, TheInnermostLauncherWins) {
  EXPECT_THAT(shape(srun() + torchrun()), FieldsAre(9, 32, "head"));
  EXPECT_THAT(shape(open_mpi() + torchrun()), FieldsAre(9, 32, "head"));
  EXPECT_THAT(shape(srun() + hydra()), FieldsAre(1, 6, "gpu01"));
  EXPECT_THAT(shape(srun() + open_mpi()), FieldsAre(2, 4, "gpu01,10.0.0.1,10.1.0.1,fd::1"));
}

TEST(Launchers, MpirunInAnAllocationNamesTheJobAlikeOnItsOwnNodeAndOnThoseThatSrunStarted) {
  EXPECT_EQ(read(sbatch() + open_mpi()).job, read(srun() + open_mpi()).job);
  EXPECT_EQ(read(sbatch() + open_mpi()).root, read(srun() + open_mpi()).root);
}

TEST(Launchers, DifferentJobsGetDifferentNames) {
  EXPECT_NE(read(srun()).job, read(srun() + Variables{{"SLURM_STEP_ID", "4"}}).job);
  EXPECT_NE(read(srun()).job, read(srun() + Variables{{"SLURM_JOB_ID", "813"}}).job);
  EXPECT_NE(read(torchrun()).job, read(torchrun() + Variables{{"MASTER_PORT", "29501"}}).job);
  EXPECT_NE(read(open_mpi()).job, read(open_mpi() + Variables{{"PMIX_NAMESPACE", "7"}}).job);
}

TEST(Launchers, AnUnknowableRootAsksForTheVariable) {
  EXPECT_THAT(complaint(hydra()), HasSubstr("Set WARPVERBS_RENDEZVOUS"));
  EXPECT_THAT(complaint(open_mpi() + Variables{{"OMPI_MCA_orte_hnp_uri", ""}}),
              HasSubstr("Set WARPVERBS_RENDEZVOUS"));
  EXPECT_THAT(complaint(srun() + Variables{{"SLURM_PROCID", "0"}, {"SLURM_NODEID", "1"}}),
              HasSubstr("Set WARPVERBS_RENDEZVOUS"));
}

TEST(Launchers, VariablesSetByHandOverrideTheLauncher) {
  EXPECT_THAT(shape(hydra() + Variables{{"WARPVERBS_RENDEZVOUS", "a:7"}}), FieldsAre(1, 6, "a:7"));
  EXPECT_EQ(read(srun() + Variables{{"WARPVERBS_JOB", "mine"}}).job, "mine");
  const Variables all{{"WARPVERBS_RANK", "1"},
                      {"WARPVERBS_WORLD_SIZE", "2"},
                      {"WARPVERBS_RENDEZVOUS", "b:8"},
                      {"WARPVERBS_JOIN_TIMEOUT", "5min"}};
  EXPECT_THAT(shape(srun() + all), FieldsAre(1, 2, "b:8"));
  EXPECT_EQ(read(srun() + all).job, read(all).job);
  EXPECT_EQ(read(all).join_timeout, 5min);
}

TEST(Launchers, IncompleteOrBadVariablesAreNamed) {
  const Variables two{{"WARPVERBS_RANK", "1"}, {"WARPVERBS_WORLD_SIZE", "2"}};
  EXPECT_THAT(complaint({{"WARPVERBS_RANK", "1"}}), HasSubstr("WARPVERBS_WORLD_SIZE"));
  EXPECT_THAT(complaint(two), HasSubstr("WARPVERBS_RENDEZVOUS is not set"));
  EXPECT_THAT(complaint(two + Variables{{"WARPVERBS_RANK", "2"}}), HasSubstr("WARPVERBS_RANK"));
  EXPECT_THAT(complaint(torchrun() + Variables{{"WORLD_SIZE", "4097"}}), HasSubstr("4096"));
  EXPECT_THAT(complaint({{"WARPVERBS_JOIN_TIMEOUT", "soon"}}), HasSubstr("WARPVERBS_JOIN_TIMEOUT"));
}

TEST(Launchers, TheCollectiveTimeoutComesFromTheProcessEnvironment) {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  ::setenv("WARPVERBS_COLLECTIVE_TIMEOUT", "2h", 1);
  EXPECT_EQ(WorldOptions::from_environment().collective_timeout, 2h);
  ::unsetenv("WARPVERBS_COLLECTIVE_TIMEOUT");
  // NOLINTEND(concurrency-mt-unsafe)
}

TEST(NodeLists, GiveTheFirstNodeAndTheCount) {
  EXPECT_THAT(parse_node_list("L", "solo"), FieldsAre("solo", 1));
  EXPECT_THAT(parse_node_list("L", "gpu[01-04,07],a[1-2]b[3-4]"), FieldsAre("gpu01", 9));
  EXPECT_THAT(parse_node_list("L", "a[1-2]b[3-4]-ib,c"), FieldsAre("a1b3-ib", 5));
  EXPECT_THAT(parse_node_list("L", "n[098-102].x.org"), FieldsAre("n098.x.org", 5));
}

TEST(NodeLists, ThatAreMalformedOrHugeAreRefused) {
  for (const std::string& list : std::vector<std::string>{
           "", "a,", "a[", "a[]", "a[1", "a]", "a[2-1]", "a[1-]", "a[[1]]", "a[x]", "a b",
           "a[0-18446744073709551615]", "a[0-9999]b[0-9999]", std::string(70000, 'a')}) {
    EXPECT_THAT(refusal([&] { parse_node_list("LIST", list); }), HasSubstr("LIST: cannot read"))
        << list.substr(0, 40);
  }
}

TEST(Roots, TakeNamesAndBothFamiliesWithOrWithoutAPort) {
  const auto parse = [](const char* text) { return RootAddress::parse(text, ""); };
  EXPECT_THAT(parse(" head:5000 "), FieldsAre(ElementsAre("head"), ElementsAre(5000)));
  EXPECT_THAT(parse("[fd00::1]:0"), FieldsAre(ElementsAre("[fd00::1]"), ElementsAre(0)));
  EXPECT_THAT(parse("fd00::1"), FieldsAre(ElementsAre("fd00::1"), ElementsAre(4791)));
  EXPECT_THAT(parse("a,10.0.0.1:9"), FieldsAre(ElementsAre("a", "10.0.0.1"), ElementsAre(9)));
}

TEST(Roots, ThatAreMalformedAreRefused) {
  for (const char* root : {"", ":5", "a:", "a:b", "a:65536", "tcp://a:5", "[fd00::1", "a:1,b:2"}) {
    EXPECT_THAT(refusal([&] { RootAddress::parse(root, ""); }), HasSubstr("WARPVERBS_RENDEZVOUS"))
        << root;
  }
}

TEST(Roots, DerivePortsFromTheWholeDocumentedRangeAndNoOther) {
  std::set<std::uint16_t> first_choices;
  for (int step = 0; step < 500; ++step) {
    const auto ports = RootAddress::parse("a", "srun-812." + std::to_string(step)).ports;
    EXPECT_THAT(ports, Each(AllOf(testing::Ge(4791), testing::Le(4822))));
    EXPECT_EQ(std::set(ports.begin(), ports.end()).size(), kDerivedPorts);
    first_choices.insert(ports.front());
  }
  EXPECT_EQ(first_choices.size(), 32);
}

}  // namespace
}  // namespace wv::world
