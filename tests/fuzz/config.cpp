#include "train/config.hpp"
#include "fuzz/harness.hpp"
#include "train/config/syntax.hpp"

void ds::fuzz::run(std::string_view input) {
  const int ranks = std::array{1, 6, 1 << 16}.at(input.size() % 3);
  const Config config =
      Config::from_json(parse_relaxed_json(std::string(input), "ds.json"), ranks, {.total_steps = 50});
  require(config.ranks() == ranks, "the layout has all the ranks");
  require(config.batch > 0 && config.batch == config.micro_batch * config.accumulation * config.replicas,
          "the sizes agree");
  for (const std::int64_t update : {1, 2, 3, 50, 1 << 30})
    require(!std::isnan(config.schedule(update).lr), "the learning rate is a number");
}
