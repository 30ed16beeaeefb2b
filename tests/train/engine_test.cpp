#include <csignal>
#include <thread>

#include "ds.hpp"
#include "support/catch.hpp"

using namespace ds;
using nlohmann::json;

namespace {

World& one_rank() {
  static World world(Identity{}, Device::cpu);
  return world;
}

Config sgd(int batch, int ranks, json more = json::object()) {
  more.update({{"train_batch_size", batch},
               {"gradient_clipping", 0},
               {"optimizer", {{"type", "SGD"}, {"params", {{"lr", 1}}}}}});
  return Config::from_json(more, ranks);
}

Value random_weight(Graph& g, const char* name, const Shape& shape) {
  return g.parameter(name, shape, Init::normal(0.5));
}

// One step of SGD at a rate of 1 gives the gradient, which must be the slope of the loss along random directions.
void check_derivative(const std::function<Value(Graph&)>& value_of, const json& more = json::object()) {
  const Model model = [&](Graph& g) {
    const Value y = value_of(g);
    return mean(y * random_weight(g, "mixture", y.shape));
  };
  const Batch batch{.indices = {{"places", {2, 0, 2, 4, 1, 1}}, {"lengths", {5, 3}}}};
  Engine engine(one_rank(), model, sgd(2, 1, more));
  const Predictor predict = engine.predictor(2);
  const Weights start = engine.weights();
  engine.step(batch);
  for (const auto& [name, after] : engine.weights()) {
    constexpr float distance = 0.002F;
    double slope = 0, size = 0;
    Weights ahead = start, behind = start;
    for (std::size_t i = 0; i < after.values.size(); ++i) {
      const float direction = random_bits(1, i) % 2 == 0 ? 1 : -1,
                  gradient = start.at(name).values[i] - after.values[i];
      slope += direction * gradient, size += gradient * gradient;
      ahead[name].values[i] += distance * direction, behind[name].values[i] -= distance * direction;
    }
    engine.load_weights(ahead);
    const double higher = predict(batch).loss;
    engine.load_weights(behind);
    INFO(name);
    CHECK(size > 0);
    // fp32 leaves about 1e-8 in a loss, and so 1e-5 in a slope. The curvature adds a like part of the slope's size.
    CHECK((higher - predict(batch).loss) / (2 * distance) == Approx(slope).margin(1e-5 + 2e-3 * std::sqrt(size)));
  }
}

// Samples differ in how many labels count: sample i has i % 4 of its three.
Batch labelled(std::int64_t first, std::int64_t count) {
  Batch batch;
  for (auto i = static_cast<int>(first); i < first + count; ++i) {
    for (int j = 0; j < 3; ++j) {
      batch.indices["tokens"].push_back((3 * i + j) % 7);
      batch.indices["labels"].push_back(j < i % 4 ? (i + j) % 5 : -100);
    }
  }
  return batch;
}

Loss classifier(Graph& g) {
  random_weight(g, "unused", {3});
  const Value x = embedding(random_weight(g, "table", {7, 4}), g.indices("tokens", {3}));
  return cross_entropy(x, random_weight(g, "head", {5, 4}), {}, g.indices("labels", {3}));
}

}  // namespace

TEST_CASE("derivatives match finite differences") {
  SECTION("of activations") {
    const auto function = static_cast<Activation>(GENERATE(0, 1, 2, 3, 4, 5, 6, 7, 9));
    check_derivative([&](Graph& g) { return activate(random_weight(g, "x", {2, 7}), function); });
    check_derivative([&](Graph& g) { return gated(random_weight(g, "x", {2, 6}), function); });
  }
  SECTION("of general ops, with a value that is used several times") {
    check_derivative([](Graph& g) {
      const Value x = activate(random_weight(g, "x", {2, 7}), Activation::exp);
      return sum(x * x - 3.0 * activate(x, Activation::log) + rms_norm(x, random_weight(g, "scale", {7}), 1e-6));
    });
  }
  SECTION("of a norm over a sum that has been reshaped") {
    const Shape shape = GENERATE(Shape{2, 2, 8}, Shape{2, 8, 2});
    check_derivative([&](Graph& g) {
      const Value total = random_weight(g, "a", {2, 4, 4}) + gelu(random_weight(g, "b", {2, 4, 4}));
      return rms_norm(reshape(total, shape), random_weight(g, "scale", {shape.back()}), 0.1);
    });
  }
  SECTION("of two activations of one value, with recompute") {
    const bool linear_last = GENERATE(false, true);
    check_derivative(
        [&](Graph& g) {
          const Value x = activate(random_weight(g, "x", {2, 4}), Activation::exp);
          return g.block([&] {
            const Value h = linear(x, random_weight(g, "up", {4, 4})), b = gelu(h);
            const auto down = [&] { return linear(b, random_weight(g, "down", {4, 4})); };
            const Value early = linear_last ? Value{} : down(), a = activate(h, Activation::tanh);
            return a + (linear_last ? down() : early);
          });
        },
        {{"activation_checkpointing", json::object()}});
  }
  SECTION("of rotated, grouped, padded attention") {
    check_derivative([](Graph& g) {
      const Value qkv = rope(random_weight(g, "qkv", {2, 5, 32}), {.heads = 4, .kv_heads = 2, .theta = 10});
      return select(attention(qkv, {.heads = 4, .kv_heads = 2, .lengths = g.indices("lengths", {})}),
                    g.indices("places", {3}));
    });
  }
  SECTION("of images") {
    check_derivative([](Graph& g) {
      const Value x = random_weight(g, "images", {2, 6, 5, 2});
      return flatten_image(convolution(max_pool(x, {3, 2, 1}), random_weight(g, "filters", {3, 2, 2, 2}),
                                       random_weight(g, "bias", {3}), 1, 1));
    });
  }
}

TEST_CASE("fp8 multiplies a model's input itself, whatever else reads it") {
  const bool is_activated_too = GENERATE(false, true);
  const Model model = [&](Graph& g) {
    const Value x = g.input("x", {16}), weight = g.parameter("w", {16, 16}, Init::constant(0.25));
    return mean(g.block([&] {
      if (!is_activated_too) return linear(x, weight);
      const Value activated = gelu(x);
      return linear(x, weight) + 0.0 * activated;
    }));
  };
  Engine engine(one_rank(), model, sgd(16, 1, {{"bf16", {{"enabled", true}}}, {"fp8", {{"enabled", true}}}}));
  CHECK(engine.step({.values = {{"x", std::vector<float>(256, -1)}}}).loss() == Approx(-4).epsilon(0.01));
}

TEST_CASE("the loss is the mean over the labelled tokens of the whole batch") {
  Engine whole(one_rank(), classifier, sgd(12, 1));
  const Weights start = whole.weights();
  const Evaluation evaluation = whole.predictor(12)(labelled(0, 12));
  const Metrics expected = whole.step(labelled(0, 12)).metrics();
  CHECK(evaluation.count == 18);
  CHECK(evaluation.loss == expected.loss);
  CHECK(whole.weights().at("unused").values == start.at("unused").values);

  const int stage = GENERATE(0, 3);
  CHECK_NOTHROW(run_on_ranks(3, [&](World& world) {
    Engine engine(world, classifier,
                  sgd(12, 3, {{"gradient_accumulation_steps", 4}, {"zero_optimization", {{"stage", stage}}}}));
    const Evaluation shared = engine.predictor(4)(labelled(4 * world.rank(), 4));
    const Metrics metrics = engine.step(labelled(4 * world.rank(), 4)).metrics();
    REQUIRE(shared.accuracy == Approx(evaluation.accuracy));
    REQUIRE(shared.loss == Approx(expected.loss));
    REQUIRE(metrics.loss == Approx(expected.loss));
    REQUIRE(metrics.grad_norm == Approx(expected.grad_norm));
    REQUIRE(engine.weights().at("unused").values == start.at("unused").values);
  }));
}

TEST_CASE("a batch that contradicts the configuration or the model is refused") {
  Engine engine(one_rank(), classifier, sgd(4, 1));
  CHECK_THROWS_WITH(engine.step(labelled(0, 5)),
                    Mentions("has 15 values, but the configuration asks each rank for 4 samples of 3"));
  CHECK_THROWS_WITH(engine.step(Batch{}), Mentions("needs the input 'tokens'"));
  Batch batch = labelled(0, 4);
  batch.indices["tokens"][2] = 7;
  CHECK_THROWS_WITH(engine.step(batch), "the batch's 'tokens' holds 7, but the model takes only 0 to 6");
  CHECK(engine.steps_done() == 0);
}

TEST_CASE("a test on several ranks fails, and does not hang, when one goes wrong") {
  const auto rank_1_does = [](void (*wrong)(), int seconds = 60) {
    const auto body = [&](World& world) {
      world.rank() == 1 ? wrong() : std::this_thread::sleep_for(std::chrono::hours(1));
    };
    run_on_ranks(3, body, std::chrono::seconds(seconds));
  };
  CHECK_THROWS_WITH(rank_1_does([] { std::raise(SIGKILL); }), Mentions("rank 1 died of SIGKILL"));
  CHECK_THROWS_WITH(rank_1_does([] { fail("no luck"); }), Mentions("rank 1: no luck"));
  CHECK_THROWS_WITH(rank_1_does([] {}, 1), "3 of 3 ranks still ran after 1 s");
}
