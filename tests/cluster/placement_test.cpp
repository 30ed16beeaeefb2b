#include "cluster/placement.hpp"

#include <algorithm>

#include "base/words.hpp"
#include "cluster/dice.hpp"
#include "cluster/host_range.hpp"
#include "cluster/identity.hpp"
#include "cluster/job_id.hpp"
#include "cluster/outer.hpp"
#include "support/catch.hpp"

using namespace ds;
using Count = Selection::Count;

namespace {

const std::vector<Host> kHosts = {{.name = "a", .slots = 4}, {.name = "b", .slots = 4}};

Hardware with_gpus(int count, std::optional<std::string> visible = {}) {
  Hardware hardware{.visible_devices = std::move(visible), .cpus = 6, .numa_nodes = 2};
  for (int i = 0; i < count; ++i) hardware.gpus.push_back(fmt::format("GPU-{}abc", i));
  return hardware;
}

std::string filtered(const Filter& filter, const Hardware& hardware = {}) {
  std::vector<std::string> parts;
  for (const Host& host : filter.hosts(kHosts))
    parts.push_back(host.name + ":" + join(share_of(host, hardware, {.filter = filter}).devices, ","));
  return join(parts, " ");
}
std::string included(const std::string& text) { return filtered(Filter::include(text)); }
std::string excluded(const std::string& text) { return filtered(Filter::exclude(text)); }

// "workers on devices", for this host without a hostfile.
std::string local(const Hardware& hardware, const Selection& selection = {}) {
  const Share share = share_of({.name = "localhost"}, hardware, selection);
  return fmt::format("{} on {}", share.workers, join(share.devices, ","));
}

Selection num_gpus(int count) { return {.count = Count::fixed, .workers = count, .count_flag = "--num_gpus"}; }

std::string show(const Identity& self) {
  return fmt::format("{}/{} local {}/{} at {}", self.rank, self.world_size, self.local_rank, self.local_size,
                     self.master_addr);
}

}  // namespace

TEST_CASE("beside a number of workers, only an exclude of slots makes a host's GPUs matter") {
  Selection selection = num_gpus(3);
  selection.filter = Filter::exclude("a:1");
  CHECK(needs_hardware({.name = "a"}, selection));
  CHECK_FALSE(needs_hardware({.name = "b"}, selection));
  selection.filter = Filter::include("a:0,2,3");
  CHECK_FALSE(needs_hardware({.name = "a"}, selection));
  CHECK(share_of({.name = "a", .slots = 4}, {}, selection).devices == std::vector<std::string>{"0", "2", "3"});
}

TEST_CASE("--include and --exclude") {
  CHECK(included("b:3,0") == "b:0,3");
  CHECK(included("b:1@a:2") == "a:2 b:1");
  CHECK(included("a:1@a:0,1") == "a:0,1");
  CHECK(included("a") == "a:0,1,2,3");
  CHECK(included("a@b:0,2") == "a:0,1,2,3 b:0,2");
  CHECK(included("a@a:1") == "a:1");
  CHECK(excluded("a@a:1") == "a:0,2,3 b:0,1,2,3");
  CHECK(excluded("b") == "a:0,1,2,3");
  CHECK(excluded("a:0,1@b:3") == "a:2,3 b:0,1,2");
  CHECK(excluded("a:0,1,2,3") == "b:0,1,2,3");
  CHECK(included("a:0, 1") == "a:0,1");
}

TEST_CASE("filters that cannot be meant") {
  CHECK_THROWS_WITH(excluded("a@b"), Mentions("--exclude leaves no slot"));
  CHECK_THROWS_WITH(included("a:7"), Mentions("slot 7 of a, which has 4 slots"));
  CHECK(filtered(Filter::include("a:7"), with_gpus(8)) == "a:7");
  CHECK_THROWS_WITH(excluded("a:4"), Mentions("slot 4 of a"));
  CHECK_THROWS_WITH(included("c"), Mentions("unknown host 'c'; the hosts are a,b"));
  CHECK_THROWS_WITH(included("a,b"), Mentions("joined by '@'"));
  CHECK_THROWS_WITH(excluded("b@a:1@5"), Mentions("unknown host '5'"));
  for (const char* text : {"a:0-2", "a:0@", "a:", "a:0,", "a:0:1", "a:-1"})
    CHECK_THROWS_WITH(included(text), Mentions("The form is HOST[:SLOT"));
}

TEST_CASE("filters and lists of devices have limits") {
  std::vector<std::string> numbers = expand_hosts("[0-4095]");
  CHECK_THROWS_WITH(included("n[1-99999]:" + join(numbers, ",")), Mentions("more entries than the limit"));
  CHECK_THROWS_WITH(included("n[1-99999]@m[1-2]"), Mentions("more hosts than the limit"));
  CHECK(parse_devices(join(numbers, ",")) == numbers);
  CHECK_THROWS_WITH(parse_devices(join(numbers, ",") + ",4096"), Mentions("limit of 4096"));
  CHECK_THROWS_WITH(Identity::from({{"MASTER_PORT", "95036"}}), Mentions("from 0 to 65535"));
}

TEST_CASE("property: what a filter includes is just what it does not leave when it excludes") {
  test::Dice dice(4);
  for (int round = 0; round < 500; ++round) {
    std::vector<std::string> entries;
    for (int count = dice.between(1, 4); count > 0; --count) {
      entries.push_back(
          fmt::format("{}:{}{}", dice.pick({"a", "b"}), dice.between(0, 3), dice.jumble({",0", ", 2", ",1,3"}, 2)));
    }
    const std::string text = join(entries, "@");
    INFO(text);
    for (const Host& host : Filter::include(text).hosts(kHosts)) {
      auto slots = Filter::include(text).slots(host.name, 4, 0);
      const auto rest = Filter::exclude(text).slots(host.name, 4, 0);
      REQUIRE(std::ranges::is_sorted(slots));
      slots.insert(slots.end(), rest.begin(), rest.end());
      std::ranges::sort(slots);
      REQUIRE(slots == std::vector{0, 1, 2, 3});
    }
    const std::string noise = dice.jumble({"a", "b", "@", ":", ",", "-", "1", "9", "[", "]", " "}, 6);
    std::string result;
    const std::string error = test::error_of([&] { result = included(noise); });
    INFO(noise);
    REQUIRE((error.empty() ? !result.empty() : error.starts_with("--include")));
  }
}

TEST_CASE("CUDA_VISIBLE_DEVICES is an ordered list, and flags choose within it") {
  CHECK(local(with_gpus(8, "3,1")) == "2 on 3,1");
  CHECK(local(with_gpus(8, "GPU-5abc,GPU-2")) == "2 on GPU-5abc,GPU-2");
  CHECK(local(with_gpus(8, "MIG-x,MIG-y")) == "2 on MIG-x,MIG-y");
  CHECK(local(with_gpus(8, "4,5,6"), num_gpus(2)) == "2 on 4,5");
  CHECK(local(with_gpus(8, "4,5"), {.filter = Filter::include("localhost:1")}) == "1 on 5");
  CHECK(local(with_gpus(8, "4,5"), {.filter = Filter::exclude("localhost:1")}) == "1 on 4");
  CHECK(share_of(kHosts[0], with_gpus(8), {.visible_devices = "7,6,5,4,3"}).devices ==
        std::vector<std::string>{"7", "6", "5", "4"});
  CHECK(local(with_gpus(8, ""), num_gpus(12)) == "12 on ");
  CHECK(local(with_gpus(8, "-1"), num_gpus(2)) == "2 on ");
  CHECK_THROWS_WITH(local(with_gpus(8, "4,5"), num_gpus(3)), Mentions("CUDA_VISIBLE_DEVICES=4,5 allows 2"));
  CHECK_THROWS_WITH(local(with_gpus(2, "1,2")), Mentions("names 2, which is not among the host's 2 GPUs"));
  CHECK_THROWS_WITH(local(with_gpus(2, "0,0")), Mentions("twice"));
  CHECK_THROWS_WITH(local(with_gpus(2, "0 1")), Mentions("joined by commas"));
}

TEST_CASE("how many workers a host gets") {
  CHECK(local(with_gpus(3)) == "3 on 0,1,2");
  CHECK(local(with_gpus(0)) == "2 on 0,1");
  CHECK(local(with_gpus(0), {.cpu_workers = 3}) == "3 on 0,1,2");
  CHECK(local(with_gpus(0), num_gpus(4)) == "4 on 0,1,2,3");
  CHECK(local(with_gpus(2), {.dialect = Dialect::torchrun}) == "1 on 0,1");
  CHECK(local(with_gpus(0), {.dialect = Dialect::torchrun, .count = Count::gpus_or_cpus}) == "6 on ");
  CHECK_THROWS_WITH(local(with_gpus(0), {.count = Count::gpus}), Mentions("found no GPU"));
  CHECK_THROWS_WITH(share_of(kHosts[0], with_gpus(2), {}), Mentions("slots=4 asks for 4 GPUs, but the host has 2"));
  CHECK(share_of(kHosts[0], with_gpus(2), {.oversubscribe = true}).workers == 4);
}

TEST_CASE("local ranks on unequal hosts") {
  const auto local_ranks = [](Dialect dialect) {
    std::string text;
    for (const Assignment& host : place({{.workers = 2}, {.workers = 4}}, dialect)) {
      for (const Seat& seat : host.seats) text += std::to_string(seat.local_rank);
    }
    return text;
  };
  CHECK(local_ranks(Dialect::deepspeed) == "012301");
  CHECK(local_ranks(Dialect::torchrun) == "010123");
}

TEST_CASE("a worker finds its place under every launcher") {
  CHECK(show(Identity::from({})) == "0/1 local 0/1 at 127.0.0.1");
  for (const std::string prefix : {"OMPI_COMM_WORLD", "MV2_COMM_WORLD", "JSM_NAMESPACE", "HOROVOD"}) {
    Environment task{
        {prefix + "_RANK", "5"}, {prefix + "_SIZE", "8"}, {prefix + "_LOCAL_RANK", "1"}, {prefix + "_LOCAL_SIZE", "4"}};
    CHECK_THROWS_WITH(Identity::from(task), Mentions("set MASTER_ADDR"));
    task["LSB_MCPU_HOSTS"] = "batch1 1 a01 42 a02 42";
    CHECK(show(Identity::from(task)) == "5/8 local 1/4 at a01");
    // mpirun inside a Slurm step, and inside a pod whose RANK counts nodes
    task.insert({{"SLURM_STEP_ID", "0"},
                 {"SLURM_PROCID", "1"},
                 {"SLURM_LOCALID", "0"},
                 {"SLURM_NTASKS", "2"},
                 {"RANK", "1"},
                 {"WORLD_SIZE", "2"},
                 {"MASTER_ADDR", "m"}});
    CHECK(show(Identity::from(task)) == "5/8 local 1/4 at m");
  }
  CHECK(show(Identity::from(
            {{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALRANKID", "1"}, {"MPI_LOCALNRANKS", "2"}})) ==
        "1/2 local 1/2 at 127.0.0.1");

  Environment slurm{{"SLURM_PROCID", "4"},
                    {"SLURM_NTASKS", "5"},
                    {"SLURM_LOCALID", "0"},
                    {"SLURM_JOB_ID", "77"},
                    {"SLURM_JOB_NODELIST", "n[1-4]"}};
  CHECK(Identity::from(slurm).world_size == 1);  // a batch script
  slurm.insert({{"SLURM_STEP_ID", "0"},
                {"SLURM_NODEID", "2"},
                {"SLURM_STEP_NODELIST", "n[2-4]"},
                {"SLURM_STEP_TASKS_PER_NODE", "2(x2),1"}});
  const Identity first_step = Identity::from(slurm);
  CHECK(show(first_step) == "4/5 local 0/1 at n2");
  slurm["SLURM_STEP_ID"] = "1";
  CHECK(Identity::from(slurm).master_port != first_step.master_port);
  CHECK_THROWS_WITH(Identity::from({{"RANK", "2"}, {"WORLD_SIZE", "2"}}), Mentions("RANK is 2, but WORLD_SIZE is 2"));
}

TEST_CASE("Azure ML's MPI jobs name their master") {
  Environment task{
      {"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "4"}, {"AZ_BATCHAI_MPI_MASTER_NODE", "solo"}};
  CHECK(Identity::from(task).master_addr == "solo");
  CHECK(Identity::from(task).master_port == 54965);
  task["AZ_BATCH_MASTER_NODE"] = "first:6000";
  CHECK(Identity::from(task).master_addr == "first");
  CHECK(Identity::from(task).master_port == 6105);
}

TEST_CASE("a job's id comes only from what has started all of its ranks") {
  Environment task{{"SLURM_JOB_ID", "77"}, {"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "4"}};
  CHECK(job_id(task, 4).empty());  // a batch script, perhaps one of an array
  task["SLURM_STEP_ID"] = "2";
  CHECK(job_id(task, 4) == "Slurm step 77.2");
  CHECK(job_id(task, 8).empty());
  task["SLURM_HET_SIZE"] = "2";
  CHECK(job_id(task, 4).empty());
  task.erase("SLURM_HET_SIZE");

  // MPI launchers start their daemons in steps of their own.
  task.insert({{"PMI_RANK", "1"}, {"PMI_SIZE", "4"}, {"MPI_LOCALRANKID", "0"}});
  CHECK(job_id(task, 4).empty());
  task.insert({{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "4"}, {"PMIX_NAMESPACE", "1234"}});
  CHECK(job_id(task, 4) == "PMIX_NAMESPACE=1234");

  task["TORCHELASTIC_RUN_ID"] = "none";
  CHECK(job_id(task, 4).empty());
  task["TORCHELASTIC_RUN_ID"] = "run";
  CHECK(job_id(task, 4) == "TORCHELASTIC_RUN_ID=run");
  task["DS_JOB_ID"] = "3fa2c1";
  CHECK(job_id(task, 4) == "DS_JOB_ID=3fa2c1");
}
