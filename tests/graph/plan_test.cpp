// What can be told from a step's program alone.
#include <nlohmann/json.hpp>

#include "graph/joined.hpp"
#include "models/gpt2.hpp"
#include "support/catch.hpp"
#include "train/step_plan.hpp"

using namespace ds;

namespace {

StepPlan plan_for(const Gpt2& model, int stage, int ranks, int accumulation = 1, bool recompute = false,
                  int micro_batch = 1) {
  return {model,
          Config::from_json({{"train_micro_batch_size_per_gpu", micro_batch},
                             {"gradient_accumulation_steps", accumulation},
                             {"bf16", {{"enabled", true}}},
                             {"activation_checkpointing", {{"enabled", recompute}}},
                             {"zero_optimization", {{"stage", stage}}}},
                            ranks),
          ranks - 1};
}

const Gpt2 small{.layers = 5, .width = 40, .heads = 2, .vocabulary = 300, .max_length = 50};
const Gpt2 deep{.layers = 96, .width = 2048, .heads = 16, .vocabulary = 256, .max_length = 8};

std::int64_t arena_of(const StepPlan& plan) { return plan.bytes_in(Space::device_arena); }

}  // namespace

TEST_CASE("memory follows ZeRO's formulas") {
  const int ranks = GENERATE(7, 64);
  const int stage = GENERATE(0, 1, 2, 3);
  const StepPlan plan = plan_for(deep, stage, ranks);
  const double parameters = static_cast<double>(plan.layout().parameter_count());
  const double formula = std::array{16.0, 4 + 12.0 / ranks, 2 + 14.0 / ranks, 16.0 / ranks}.at(stage) * parameters;
  const double block = 2 * parameters / deep.layers;
  const double planned = static_cast<double>(plan.bytes_in(Space::device_state) + arena_of(plan));
  CHECK(planned >= formula);
  CHECK(planned <= formula + 6 * block);  // three blocks' weights and three blocks' gradients may be in flight
}

TEST_CASE("each stage sends no more than its theoretical volume") {
  constexpr int ranks = 8;
  const int stage = GENERATE(0, 1, 2, 3);
  const int accumulation = GENERATE(1, 4);
  const StepPlan plan = plan_for(deep, stage, ranks, accumulation);
  // In bytes for each parameter. Gradients that were summed before they are sent are fp32.
  const double summed = accumulation > 1 ? 4 : 2;
  const double volume = std::array{2 * summed, summed + 2, 2.0 * accumulation + 2, 6.0 * accumulation}.at(stage);
  const double theory = volume * static_cast<double>(plan.layout().parameter_count()) * (ranks - 1) / ranks;
  CHECK(static_cast<double>(plan.traffic().network) / theory == Approx(0.995).margin(0.0051));
}

TEST_CASE("a block's worth of compute lies between a collective and the wait for it") {
  const StepPlan plan = plan_for(deep, GENERATE(0, 1, 2, 3), 8);
  const auto& [trace, memory] = plan.programs().front();
  const std::vector<Instruction>& all = trace.program.instructions;
  const std::vector<std::vector<int>> waits = plan_waits(trace.program, memory);
  int exposed = 0;
  for (int i = 0; i < std::ssize(all); ++i) {
    if (all[i].stream != Stream::compute || waits[i].empty()) continue;
    const auto is_product = [](const Instruction& between) { return between.kernel.starts_with("matmul"); };
    exposed += std::count_if(all.begin() + waits[i][0], all.begin() + i, is_product) < 4;
  }
  // The two gathers at the start and the one before the head, the gradients at the end, and the totals.
  CHECK(exposed <= 7);
}

TEST_CASE("each block joins its products and activations, whatever comes between the blocks") {
  const int stage = GENERATE(0, 3);
  const auto [recompute, offload] = GENERATE(table<bool, bool>({{false, false}, {true, false}, {false, true}}));
  const StepPlan plan(
      small,
      plan_for(small, stage, 4)
          .config()
          .changed({{"activation_checkpointing", {{"enabled", recompute}, {"cpu_checkpointing", offload}}}}),
      3);
  std::map<std::string, std::int64_t> joined;
  for (const Instruction& instruction : plan.programs().front().trace.program.instructions) {
    const auto parts = parts_of(instruction);
    if (!parts) continue;
    ++joined[instruction.kernel];
    CHECK(flops_of(instruction) == flops_of(parts->first));
    if (parts->second.kernel == "activation_backward")
      CHECK(parts->first.tensor("y").buffer == parts->second.tensor("y").buffer);
  }
  CHECK(joined.size() == 3);
  CHECK(joined["matmul+activation"] == small.layers);
  CHECK(joined["matmul+activation_backward"] == small.layers);
  CHECK(joined["attention_backward+column_sum"] == small.layers);
}

TEST_CASE("recompute keeps one tensor for each block") {
  const Gpt2 model{.layers = 48, .width = 256, .heads = 4, .vocabulary = 256};
  const std::int64_t tensor = 2 * 64 * model.length * model.width;
  CHECK(arena_of(plan_for(model, 0, 1, 1, false, 64)) / tensor == Approx(12 * model.layers).margin(20));
  CHECK(arena_of(plan_for(model, 0, 1, 1, true, 64)) / tensor == Approx(model.layers).margin(30));
}

TEST_CASE("under LAMB and Muon, one rank alone updates each weight") {
  const nlohmann::json config = {{"train_batch_size", 2}, {"optimizer", {{"type", GENERATE("Lamb", "Muon")}}}};
  const StepPlan plan(small, Config::from_json(config, 2), 0);
  for (const Unit& unit : plan.layout().units) CHECK(2 * unit.owned.size() == unit.count);
}

TEST_CASE("ops name the shapes that do not fit") {
  const auto traced = [](const Model& model) { return StepPlan(model, Config::from_json(nullptr, 1), 0); };
  CHECK_THROWS_WITH(traced([](Graph& g) {
                      return mean(linear(g.input("x", {3}), g.parameter("w", {3, 4}, {})));
                    }),
                    "linear: a weight of [3, 4] does not fit an input of [8, 3]");
  CHECK_THROWS_WITH(traced([](Graph& g) { return mean(g.input("x", {3}) + g.input("y", {4})); }),
                    "cannot add [8, 3] and [8, 4]");
  CHECK_THROWS_WITH(traced([](Graph& g) { return mean(g.input("x", {3}) * g.indices("mask", {3})); }),
                    Mentions("got indices of [8, 3]"));
  CHECK_THROWS_WITH(
      traced([](Graph& g) {
        return mean(attention(reshape(g.input("x", {4, 6}), {16, 2, 6}), {.lengths = g.indices("n", {})}));
      }),
      Mentions("lengths of [8] do not fit"));
  CHECK_THROWS_WITH(traced([](Graph& g) { return mean(g.input("x", {3})); }), Mentions("nothing to train"));
  CHECK_THROWS_WITH(traced([](Graph& g) {
                      return mean(embedding(g.parameter("w", {4, 2}, {}), positions(g.indices("tokens", {5}))));
                    }),
                    "the indices go up to 4, but there are only 4 rows");
}
