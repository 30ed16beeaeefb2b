// What ds_report asks the engine to try.
#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "data/tokens.hpp"
#include "models/gpt2.hpp"
#include "run/run.hpp"
#include "train/engine.hpp"

namespace ds {
namespace {

using nlohmann::json;

// Trains a small transformer on one batch, which it must begin to learn.
void train_briefly(World& world, const char* optimizer, bool half, const json& offload) {
  const Gpt2 model{.layers = 1, .width = 32, .heads = 2, .vocabulary = 64, .max_length = 16};
  const json config = {{"train_batch_size", 2},
                       {"zero_optimization", {{"offload_optimizer", offload}}},
                       {"fp16", {{"enabled", half}, {"loss_scale", 128}}},
                       {"optimizer", {{"type", optimizer}, {"params", {{"lr", 0.01}}}}}};
  Engine engine(world, model, Config::from_json(config, 1));
  const std::unique_ptr<Dataset> tokens = open_tokens("random", model.length, model.vocabulary);
  const Batch batch = Sampler(*tokens, 0, false).batch(0, 2);
  const double first = engine.step(batch).loss();
  engine.step(batch);
  const double last = engine.step(batch).loss();
  if (!(last < first)) fail("the loss went from {} to {}, and should have fallen", first, last);
}

}  // namespace

void check_ops() {
  struct Op {
    const char* name;
    Device device;
    const char* optimizer;
    json offload;
    bool half = false;
  };
  const json to_host = {{"device", "cpu"}},
             to_disk = {{"device", "nvme"}, {"nvme_path", std::filesystem::temp_directory_path()}};
  json rows = json::array();
  std::map<Device, World> worlds;
  for (const Op& op :
       {Op{"cpu_adam", Device::cpu, "Adam", to_host}, Op{"cpu_adagrad", Device::cpu, "Adagrad", to_host},
        Op{"cpu_lion", Device::cpu, "Lion", to_host}, Op{"fused_adam", Device::cuda, "Adam"},
        Op{"fused_lamb", Device::cuda, "Lamb"}, Op{"fused_lion", Device::cuda, "Lion"},
        Op{"transformer", Device::cuda, "Adam", nullptr, true}, Op{"async_io", Device::cpu, "Adam", to_disk}}) {
    json row = {{"name", op.name}, {"installed", is_built(op.device)}, {"compatible", false}};
    try {
      World& world = worlds.try_emplace(op.device, Identity{}, op.device).first->second;
      train_briefly(world, op.optimizer, op.half, op.offload);
      row.update({{"compatible", true}, {"detail", "ran on " + world.backend().description()}});
    } catch (const Error& error) {
      row["detail"] = error.what();
    }
    rows.push_back(row);
  }
  fmt::print("{}\n", rows.dump());
}

void check_all_reduce(World& world) {
  Backend& backend = world.backend();
  const int ranks = world.size();
  const std::int64_t count = world.device() == Device::cuda ? 16 << 20 : 1 << 20;
  Program program;
  const Tensor x = program.tensor(DType::f32, {count}, Role::input),
               y = program.tensor(DType::f32, {count}, Role::output);
  program.add(ranks > 1 ? collective("all_reduce", x, y, Grid(world.rank(), ranks).world.group, Phase::forward)
                        : Instruction{"add", {in("x", x), out("y", y)}});
  const MemoryPlan memory = plan_memory(program);
  const Memory arena = backend.allocate(memory.bytes[Space::device_arena]);
  Addresses addresses{.locations = &memory.locations};
  addresses.bases[Space::device_arena] = arena.get();
  const KernelTable none;
  const std::shared_ptr<Executable> sum = backend.prepare(program, memory, addresses, {&none});

  std::vector<float> values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % 251 + world.rank() % 2);
  backend.copy(addresses.of(x), values.data(), x.bytes());
  constexpr int warm_ups = 2, repeats = 3;
  for (int i = 0; i < warm_ups; ++i) sum->run();
  std::vector<MarkerPtr> marks = {backend.mark()};
  for (int i = 0; i < repeats; ++i) {
    sum->run();
    marks.push_back(backend.mark());
  }
  marks.back()->wait();
  backend.copy(values.data(), addresses.of(y), y.bytes());
  backend.mark()->wait();
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t expected = i % 251 * ranks + ranks / 2;
    if (values[i] != static_cast<float>(expected))
      fail("the all-reduce gave {} at element {}, not {}", values[i], i, expected);
  }
  // The median, so that one hiccup neither makes a pair slow nor hides a slow one by lowering the standard.
  std::vector<double> times(repeats);
  for (int i = 0; i < repeats; ++i) times[i] = marks[i + 1]->seconds_since(*marks[i]);
  std::ranges::sort(times);
  const double seconds = times[repeats / 2];
  world.log(json{{"ranks", ranks},
                 {"device", name_of(world.device())},
                 {"bytes", x.bytes()},
                 {"seconds", seconds},
                 {"bus_bytes_per_s", 2.0 * (ranks - 1) / ranks * static_cast<double>(x.bytes()) / seconds}}
                .dump());
  world.all_gather({});
}

}  // namespace ds
