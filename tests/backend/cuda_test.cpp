// Every instruction of real training steps runs on both devices from the same operands, and the results are compared.
#include <cstring>
#include <nlohmann/json.hpp>

#include "backend/math/fp8.hpp"
#include "data/tokens.hpp"
#include "graph/joined.hpp"
#include "models/gpt2.hpp"
#include "support/catch.hpp"
#include "train/engine.hpp"

using namespace ds;
using nlohmann::json;

namespace {

World& world_on(Device device) {
  if (default_device() != Device::cuda) {
    std::puts("skipped: there is no GPU");
    std::exit(77);
  }
  static World cpu(Identity{}, Device::cpu), gpu(Identity{}, Device::cuda);
  return device == Device::cpu ? cpu : gpu;
}

std::vector<double> numbers_in(const std::byte* data, const Tensor& tensor) {
  if (tensor.dtype == DType::u8) {
    const auto& s = *reinterpret_cast<const StepState*>(data);
    return {1.0 * s.attempts, 1.0 * s.updates, s.grad_norm, s.gradient_factor, std::log(s.loss_scale), s.rates.lr};
  }
  std::vector<double> numbers(tensor.count());
  const Array array{const_cast<std::byte*>(data), tensor.dtype};
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = size_of(tensor.dtype) == 1   ? Fp8(tensor.dtype).widen(array.as<std::uint8_t>()[i])
                 : tensor.dtype == DType::f64 ? array.as<double>()[i]
                 : tensor.dtype == DType::i32 ? array.as<std::int32_t>()[i]
                                              : array.get(static_cast<std::int64_t>(i));
  }
  return numbers;
}

// Elements that the kernel left alone may hold anything, so equal bits count as equal.
double relative_error(const std::vector<double>& actual, const std::vector<double>& expected) {
  double difference = 0, size = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    if (actual[i] != expected[i]) difference += std::pow(actual[i] - expected[i], 2);
    if (std::isfinite(expected[i])) size += std::pow(expected[i], 2);
  }
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

// One rounding of the narrowest operand. Attention rounds its weights and their gradients on the way, too.
double tolerance_of(const Instruction& instruction) {
  double tolerance = 1e-5;
  for (const Operand& operand : instruction.operands) {
    // The tensor cores keep 14 bits of each of the sums of fp8 products.
    if (operand.name == "a_scale") tolerance = std::max(tolerance, 0x1p-11);
    if (operand.tensor.dtype == DType::bf16) tolerance = 0x1p-8;
    if (operand.tensor.dtype == DType::f16) tolerance = 0x1p-11;
  }
  // The CPU rounds to bf16 on its way to fp8, which sends about one value in 32 to the neighbour, 2^-3 away.
  if (instruction.kernel.starts_with("quantize_")) return 0x1p-5;
  return instruction.kernel.starts_with("attention") ? 4 * tolerance : tolerance;
}

// cuDNN draws its own mask.
bool has_another_mask(const Instruction& instruction) {
  return instruction.kernel.starts_with("attention") && instruction.attribute("dropout") > 0 &&
         instruction.tensor("qkv").dtype != DType::f32;
}

void compare_program(Engine& engine, const PlannedProgram& planned, const Batch& batch, std::int64_t samples) {
  Backend& cpu = engine.world().backend();
  Backend& gpu = world_on(Device::cuda).backend();
  const KernelTable none;
  const DeviceState::Workspace on_cpu = engine.state().workspace_for(planned.memory);
  BoundProgram feeder(cpu, planned, engine.plan().scalars(), on_cpu.addresses, {&none});
  StepInputs inputs{.random = {5, 3}, .counts = feeder.check(batch, samples)};
  std::ranges::fill(inputs.rates.rates, Rates{0.01F, 0.9F});
  feeder.feed(batch, 0, inputs, true);
  const DeviceState state(gpu, engine.plan(), 0);
  const DeviceState::Workspace in_gpu = state.workspace_for(planned.memory);
  const Addresses host = on_cpu.addresses, device = in_gpu.addresses;

  for (const Instruction& instruction : planned.trace.program.instructions) {
    const Program alone{planned.trace.program.buffers, {instruction}};
    // Then fp8's scales do not depend on earlier steps, and a joined kernel is taken even where it is slower.
    const bool deterministic = instruction.kernel.starts_with("quantize") || instruction.kernel.starts_with("matmul+");
    const auto on_gpu = gpu.prepare(alone, planned.memory, device, {&none, deterministic});
    for (const Operand& operand : instruction.operands) {
      gpu.copy(device.of(operand.tensor), host.of(operand.tensor), operand.tensor.bytes());
    }
    on_gpu->run();
    gpu.mark()->wait();
    // The second part of a joined instruction starts from the GPU's result of the first, where that is stored.
    const auto parts = parts_of(instruction);
    const bool in_parts = parts && parts->second.find("dy") == nullptr;
    for (const Instruction& part : in_parts ? std::vector{parts->first, parts->second} : std::vector{instruction}) {
      cpu.prepare({alone.buffers, {part}}, planned.memory, host, {&none})->run();
      for (const auto& [name, tensor, access] : part.operands) {
        if (access == Access::read || name == "scratch") continue;
        if (part.kernel.starts_with("quantize_") && (name == "y" || name == "dx")) continue;
        if (name == "logits" && part.find("seed") == nullptr) continue;
        std::vector<std::byte> result(tensor.bytes());
        gpu.copy(result.data(), device.of(tensor), tensor.bytes());
        gpu.mark()->wait();
        INFO(name << " of " << to_string(part) << " in " << instruction.kernel);
        if (!has_another_mask(part)) {
          CHECK(relative_error(numbers_in(result.data(), tensor), numbers_in(host.of(tensor), tensor)) <=
                tolerance_of(part));
        }
        if (in_parts) std::ranges::copy(result, host.of(tensor));
      }
    }
  }
}

json in_precision(const std::string& precision, json config) {
  if (precision != "fp32") config[precision]["enabled"] = true;
  if (precision == "fp16") config["fp16"]["initial_scale_power"] = 10;
  return config;
}

void compare_kernels(const Model& model, const Dataset& data, const json& config) {
  INFO(config.dump());
  Engine engine(world_on(Device::cpu), model, Config::from_json(config, 1));
  const Sampler sampler(data, 0, true);
  engine.step(sampler);  // so that the moments are not zero
  const Batch batch = sampler.batch(100, engine.samples_per_rank());
  for (const PlannedProgram& planned : engine.plan().programs())
    compare_program(engine, planned, batch, engine.samples_per_rank());
  compare_program(engine, engine.plan().forward_only(model, engine.samples_per_rank()), batch,
                  engine.samples_per_rank());
}

void compare_kernels(const Gpt2& model, const json& config) {
  compare_kernels(model, *open_tokens("random", model.length, model.vocabulary), config);
}

class RandomIndices : public Dataset {
 public:
  struct Field {
    std::string name;
    int count, low, choices;
  };

  explicit RandomIndices(std::vector<Field> fields) : fields_(std::move(fields)) {}
  std::int64_t size() const override { return 1000; }
  std::string fingerprint() const override { return {}; }
  void append(std::int64_t, std::uint64_t key, Batch& batch) const override {
    for (const auto& [name, count, low, choices] : fields_) {
      for (int i = 0; i < count; ++i)
        batch.indices[name].push_back(low + static_cast<int>(random_bits(random_key(key, name), i) % choices));
    }
  }

 private:
  std::vector<Field> fields_;
};

}  // namespace

TEST_CASE("GPT-2's kernels match the CPU's") {
  const std::string precision = GENERATE("fp32", "bf16", "fp16");
  const json plain = in_precision(precision, {{"train_batch_size", 3}});
  SECTION("at sizes that nothing divides, with dropout and accumulation") {
    compare_kernels({.layers = 1,
                     .width = 33,
                     .heads = 3,
                     .mlp_width = 45,
                     .vocabulary = 7,
                     .max_length = 37,
                     .init_deviation = 0.2,
                     .embedding_dropout = 0.1,
                     .residual_dropout = 0.3},
                    in_precision(precision, {{"train_batch_size", 6}, {"gradient_accumulation_steps", 2}}));
  }
  SECTION("with dropout in attention") {
    compare_kernels({.layers = 1,
                     .width = 32,
                     .heads = 2,
                     .vocabulary = 300,
                     .max_length = 70,
                     .init_deviation = 0.2,
                     .attention_dropout = 0.2},
                    plain);
  }
  SECTION("at usual sizes, with a row of logits larger than shared memory") {
    compare_kernels(
        {.layers = 1, .width = 192, .heads = 3, .vocabulary = 60001, .max_length = 136, .init_deviation = 0.1}, plain);
  }
}

TEST_CASE("norms of any width match the CPU's") {
  const std::int64_t width = GENERATE(768, 1600, 4096, 4104, 12288);
  const Model model = [&](Graph& g) {
    const Value table = g.parameter("table", {50, width}, Init::normal(1));
    const Value weight = g.parameter("weight", {width}, Init::normal(1));
    const Value x = embedding(table, g.indices("tokens", {300}));
    return mean(
        activate(rms_norm(x + layer_norm(x, weight, g.parameter("bias", {width}, Init::normal(1)), 1e-5), weight, 1e-6),
                 Activation::square));
  };
  compare_kernels(model, *open_tokens("random", 300, 50), in_precision("bf16", {{"train_batch_size", 3}}));
}

TEST_CASE("every activation matches the CPU's") {
  const Model model = [&](Graph& g) {
    const Value x = embedding(g.parameter("table", {50, 21}, Init::normal(2)), g.indices("tokens", {30}));
    Value sum = activate(activate(x, Activation::exp), Activation::log);
    for (int f = 0; f < static_cast<int>(Activation::exp); ++f) sum = sum + activate(x, static_cast<Activation>(f));
    return mean(0.5 * sum);
  };
  compare_kernels(model, *open_tokens("random", 30, 50), {{"train_batch_size", 3}});
}

TEST_CASE("the kernels of Llama and BERT match the CPU's") {
  const auto [heads, kv_heads, size] =
      GENERATE(std::array<std::int64_t, 3>{6, 2, 32}, std::array<std::int64_t, 3>{3, 3, 6});
  const bool causal = GENERATE(true, false);
  const Model model = [&, heads = heads, kv_heads = kv_heads, size = size](Graph& g) {
    const Value table = g.parameter("table", {50, (heads + 2 * kv_heads) * size}, Init::normal(1));
    const Value qkv = rope(embedding(table, g.indices("tokens", {75}), 3), {heads, kv_heads, 500, 8, 32});
    const Value x = attention(qkv, {.heads = heads,
                                    .kv_heads = kv_heads,
                                    .causal = causal,
                                    .lengths = causal ? Value{} : g.indices("lengths", {})});
    const Value picked = select(gated(x, Activation::silu), g.indices("places", {5}));
    const Value bias = g.parameter("bias", {70}, Init::normal(1));
    return cross_entropy(picked, g.parameter("head", {70, picked.columns()}, Init::normal(1)), bias,
                         g.indices("classes", {5})) +
           0.5 * mean(sum(picked * picked));
  };
  const RandomIndices samples(
      {{"tokens", 75, 0, 50}, {"lengths", 1, 1, 75}, {"places", 5, 0, 75}, {"classes", 5, -30, 100}});
  compare_kernels(model, samples, in_precision(GENERATE("fp32", "bf16"), {{"train_batch_size", 3}}));
}

TEST_CASE("attention with heads of 64 matches the CPU's") {
  // The last has more tasks than the GPU has multiprocessors.
  const auto [length, heads, kv_heads, samples] = GENERATE(table<int, int, int, int>(
      {{1, 1, 1, 2}, {64, 2, 2, 1}, {129, 4, 2, 5}, {448, 3, 1, 4}, {700, 2, 2, 3}, {200, 10, 10, 15}}));
  const auto [causal, padded, precision] = GENERATE(table<bool, bool, std::string>(
      {{true, false, "bf16"}, {false, true, "bf16"}, {true, true, "fp16"}, {false, false, "fp16"}}));
  CAPTURE(length, heads, kv_heads, samples, causal, padded);
  const AttentionOptions sizes{.heads = heads, .kv_heads = kv_heads, .causal = causal};
  const Model model = [&, length = length, padded = padded](Graph& g) {
    const std::int64_t width = 64 * (sizes.heads + 2 * sizes.kv_heads);
    // Scores that differ by more than the slack that the forward pass allows them.
    const Value x = embedding(g.parameter("table", {50, 16}, Init::normal(1)), g.indices("tokens", {length}));
    const Value qkv =
        linear(x, g.parameter("qkv", {width, 16}, Init::normal(0.4)), g.parameter("bias", {width}, Init::normal(0.2)));
    AttentionOptions options = sizes;
    if (padded) options.lengths = g.indices("lengths", {});
    return 1000 * mean(activate(attention(qkv, options), Activation::square));
  };
  compare_kernels(model, RandomIndices({{"tokens", length, 0, 50}, {"lengths", 1, 1, length}}),
                  in_precision(precision, {{"train_batch_size", samples}}));
}

TEST_CASE("attention in fp32 matches the CPU's") {
  // The last two sizes are left to the unfused kernel.
  const auto [length, heads, kv_heads, size] = GENERATE(table<int, int, int, int>({{1, 1, 1, 4},
                                                                                   {64, 2, 2, 64},
                                                                                   {129, 4, 2, 20},
                                                                                   {333, 3, 1, 64},
                                                                                   {130, 2, 2, 68},
                                                                                   {200, 4, 2, 128},
                                                                                   {70, 2, 1, 132},
                                                                                   {70, 2, 2, 10}}));
  const auto [causal, padded, dropout] =
      GENERATE(table<bool, bool, double>({{true, false, 0}, {false, true, 0.3}, {true, true, 0.1}, {false, false, 0}}));
  CAPTURE(length, heads, kv_heads, size, causal, padded);
  const AttentionOptions sizes{.heads = heads, .kv_heads = kv_heads, .causal = causal, .dropout = dropout};
  const Model model = [&, length = length, size = size, padded = padded](Graph& g) {
    const Value table = g.parameter("table", {50, size * (sizes.heads + 2 * sizes.kv_heads)}, Init::normal(1.5));
    AttentionOptions options = sizes;
    if (padded) options.lengths = g.indices("lengths", {});
    return mean(activate(attention(embedding(table, g.indices("tokens", {length})), options), Activation::square));
  };
  compare_kernels(model, RandomIndices({{"tokens", length, 0, 50}, {"lengths", 1, 1, length}}),
                  {{"train_batch_size", 3}});
}

TEST_CASE("unfused attention rounds a key's gradient once, however many heads share it") {
  const Model model = [](Graph& g) {
    const Value table = g.parameter("table", {50, (512 + 2) * 6}, Init::normal(1));
    return 1000 * mean(attention(embedding(table, g.indices("tokens", {20})), {.heads = 512, .kv_heads = 1}));
  };
  compare_kernels(model, RandomIndices({{"tokens", 20, 0, 50}}), in_precision("bf16", {{"train_batch_size", 1}}));
}

TEST_CASE("every op that reads a weight in place of an activation adds to that weight's gradient") {
  const std::int64_t width = GENERATE(6, 192);
  const Model model = [&](Graph& g) {
    const Value x = g.parameter("x", {1, 70, width}, Init::normal(1));
    const Value matrix = g.parameter("matrix", {width, width}, Init::normal(0.1));
    const Value vector = g.parameter("vector", {width}, Init::normal(1));
    const Value image = reshape(x, {1, 7, 10, width});
    Value total = sum(reshape(x, {1, 70 * width}));
    for (const Value& y : {attention(x, {.heads = 1}), rope(x, {.heads = 1, .kv_heads = 1}), linear(x, matrix, vector),
                           affine(x, matrix), layer_norm(x, vector, vector, 1e-5), rms_norm(x, vector, 1e-5), gelu(x),
                           gated(x, Activation::silu), dropout(x, 0.2), x + x, x * x, 2.0 * x, sum(x),
                           select(x, g.indices("places", {5})), max_pool(image, {3, 2, 1}), flatten_image(image),
                           convolution(image, reshape(matrix, {width, width, 1, 1}), vector, 2)}) {
      total = total + sum(reshape(y * y, {1, y.count()}));
    }
    return 1e-3 * mean(total) + mean(x) + cross_entropy(x, matrix, vector, g.indices("labels", {70}));
  };
  json config = {{"train_batch_size", 1}};
  if (GENERATE(false, true)) config["data_types"]["grad_accum_dtype"] = "fp32";
  compare_kernels(model, RandomIndices({{"places", 5, 0, 70}, {"labels", 70, 0, 6}}),
                  in_precision(GENERATE("fp32", "bf16"), config));
}

TEST_CASE("a product and its activation match the CPU's") {
  // The last has more patches than the GPU has multiprocessors.
  const auto [rows, width, hidden] =
      GENERATE(table<int, int, int>({{5, 8, 8}, {300, 264, 328}, {512, 128, 512}, {4700, 72, 1096}}));
  const auto [function, is_gated] = GENERATE(table<Activation, bool>(
      {{Activation::gelu_tanh, false}, {Activation::gelu_erf, false}, {Activation::silu, true}}));
  const bool out_first = GENERATE(true, false);
  CAPTURE(rows, width, hidden, is_gated, out_first);
  const Model model = [=, rows = rows, width = width, hidden = hidden, function = function,
                       is_gated = is_gated](Graph& g) {
    const auto layer = [&](const Value& x, const std::string& name, std::int64_t outputs) {
      const Shape shape = out_first ? Shape{outputs, x.columns()} : Shape{x.columns(), outputs};
      return (out_first ? linear : affine)(x, g.parameter(name, shape, Init::normal(1 / std::sqrt(x.columns()))),
                                           g.parameter(name + ".bias", {outputs}, Init::normal(1)));
    };
    const Value x = embedding(g.parameter("table", {50, width}, Init::normal(1)), g.indices("tokens", {rows}));
    const Value y = is_gated ? gated(layer(x, "up", 2 * hidden), function) : activate(layer(x, "up", hidden), function);
    return 1000 * mean(activate(layer(y, "down", width), Activation::square));
  };
  compare_kernels(model, *open_tokens("random", rows, 50),
                  in_precision(rows == 512 ? "fp16" : "bf16", {{"train_batch_size", 1}}));
}

TEST_CASE("the kernels of convolutional networks match the CPU's") {
  const Model model = [&](Graph& g) {
    const Value pixels = embedding(g.parameter("table", {50, 3}, Init::normal(1)), g.indices("tokens", {13, 11}));
    const Value x = convolution(pixels, g.parameter("filters", {6, 3, 3, 3}, Init::normal(1)),
                                g.parameter("bias", {6}, Init::normal(1)), 2, 1);
    return mean(activate(flatten_image(max_pool(x, {3, 2, 1})), Activation::square));
  };
  compare_kernels(model, *open_tokens("random", 13 * 11, 50),
                  in_precision(GENERATE("fp32", "bf16"), {{"train_batch_size", 3}}));
}

TEST_CASE("fp8 matches the CPU's") {
  const json config = in_precision(
      "bf16", {{"train_batch_size", 2}, {"gradient_accumulation_steps", GENERATE(1, 2)}, {"fp8", {{"enabled", true}}}});
  const Activation function = GENERATE(Activation::gelu_tanh, Activation::gelu_erf, Activation::silu, Activation::relu);
  compare_kernels({.layers = 1,
                   .width = 48,
                   .heads = 3,
                   .vocabulary = 50,
                   .max_length = 208,
                   .activation = function,
                   .init_deviation = 0.2},
                  config);
  const Model gated_block = [&](Graph& g) {
    const Value x = embedding(g.parameter("table", {50, 32}, Init::normal(1)), g.indices("tokens", {48}));
    return mean(activate(g.block([&] {
      const Value hidden = gated(linear(x, g.parameter("up", {288, 32}, Init::normal(0.2))), function);
      return linear(hidden, g.parameter("down", {32, 144}, Init::normal(0.2)));
    }),
                         Activation::square));
  };
  compare_kernels(gated_block, *open_tokens("random", 48, 50), config);
}

TEST_CASE("every optimizer matches the CPU's") {
  const json optimizer = GENERATE(json{{"type", "Adam"}, {"params", {{"adam_w_mode", false}, {"weight_decay", 0.1}}}},
                                  json{{"type", "Lamb"}, {"params", {{"weight_decay", 0.1}}}}, json{{"type", "Lion"}},
                                  json{{"type", "Adagrad"}}, json{{"type", "SGD"}}, json{{"type", "Muon"}},
                                  json{{"type", "SGD"}, {"params", {{"momentum", 0.9}, {"nesterov", true}}}});
  compare_kernels({.layers = 1, .width = 33, .heads = 3, .vocabulary = 150, .max_length = 9, .init_deviation = 0.2},
                  in_precision(GENERATE("fp32", "bf16"), {{"train_batch_size", 2}, {"optimizer", optimizer}}));
}

TEST_CASE("optimizer state in bf16 matches the CPU's") {
  const json bf16 = {
      {"enabled", true}, {"bf16_optimizer_states", true}, {"bf16_master_weights_and_grads", GENERATE(false, true)}};
  compare_kernels({.layers = 1, .width = 33, .heads = 3, .vocabulary = 150, .max_length = 9, .init_deviation = 0.2},
                  {{"train_batch_size", 2}, {"bf16", bf16}});
}

// Attention is linear in the values, so with a mean as the loss, loss = sum(v * dv) if both directions use one mask.
TEST_CASE(
    "cuDNN's attention holds when replayed, with one dropout mask in both directions and a new one at each step") {
  const std::int64_t length = GENERATE(256, 64), width = GENERATE(128, 256, 32);
  const double dropout = GENERATE(0.0, 0.5);
  CAPTURE(length, width, dropout);
  const Model model = [&](Graph& g) {
    const Value qkv = reshape(g.parameter("qkv", {length, 3 * width}, Init::normal(1)), {1, length, 3 * width});
    return mean(activate(attention(qkv, {.heads = 2, .causal = true, .dropout = dropout}), Activation::square));
  };
  const json sgd = {
      {"train_batch_size", 1}, {"gradient_clipping", 0}, {"optimizer", {{"type", "SGD"}, {"params", {{"lr", 0.1}}}}}};
  Engine engine(world_on(Device::cuda), model, Config::from_json(in_precision("fp16", sgd), 1));
  std::set<double> losses;
  for (int step = 0; step < 4; ++step) {
    const std::vector<float> before = engine.weights().at("qkv").values;
    const double loss = engine.step(Batch{}).loss();
    const std::vector<float> after = engine.weights().at("qkv").values;
    double product = 0;
    for (std::int64_t i = 0; i < std::ssize(before); ++i) {
      if (i % (3 * width) >= 2 * width) product += before[i] * (before[i] - after[i]) / 0.1;
    }
    CHECK(product == Approx(2 * loss).epsilon(0.005));  // twice, since the loss is a square
    if (dropout > 0) CHECK(losses.insert(loss).second);
  }
}
