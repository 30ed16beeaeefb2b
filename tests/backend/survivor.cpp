// One of two ranks. Rank 1 dies in mid-run, and rank 0 must get the error and reach its end, with no watch to end it.
// The arguments are how far the error unwinds (past the `step`, the `engine` or the `world`), and ZeRO's settings.
#include "data/tokens.hpp"
#include "ds.hpp"
#include "models/gpt2.hpp"

using namespace ds;

int main(int, char** argv) {
  const auto scope = [caught_past = std::string_view(argv[1])](std::string_view name, const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      if (name != caught_past) throw;
      std::puts(error.what());
    }
  };
  const Gpt2 model{.layers = 2, .width = 64, .heads = 2, .vocabulary = 100, .max_length = 64};
  const nlohmann::json config = {
      {"train_batch_size", 4}, {"bf16", {{"enabled", true}}}, {"zero_optimization", nlohmann::json::parse(argv[2])}};
  const auto data = open_tokens("random", model.length, model.vocabulary);
  scope("world", [&] {
    World world;
    scope("engine", [&] {
      Engine engine(world, model, Config::from_json(config, world.size()));
      scope("step", [&] {
        const Sampler sampler(*data, 0, true);
        while (world.rank() == 0 || engine.steps_done() < 5) engine.step(sampler).loss();
        std::_Exit(9);
      });
    });
  });
}
