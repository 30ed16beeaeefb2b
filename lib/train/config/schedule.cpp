// DeepSpeed moves a scheduler's counter after each update and starts it at -1, so update k sees k - 2.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "train/config/readers.hpp"

namespace ds {
namespace {

// From the number of an update.
using Curve = std::function<double(double update)>;

// A group's rate, or that of Muon's Adam part, is what it gets at the schedule's peak.
void set_peak(OptimizerConfig& optimizer, double rate) {
  if (rate > 0) optimizer.lr = rate;
}

struct Warmup {
  double steps;  // 0 for none
  bool linear;

  Warmup(Section& params, const Arguments& arguments) {
    steps = params.integer("warmup_num_steps", params.is_auto("warmup_num_steps") ? 0 : 1000, not_negative,
                           {arguments.warmup_steps, "--warmup_steps"});
    if (steps > 0) steps = std::max(steps, 2.0);
    const std::string type = params.text("warmup_type", "log");
    linear = type == "linear";
    if (!linear && type != "log")
      params.warn("warmup_type", "is neither linear nor log; like DeepSpeed, this uses log");
  }

  double counter(double update) const { return std::max(update - 2, 0.0); }
  bool active(double update) const { return counter(update) < steps; }
  double progress(double update) const {
    return linear ? counter(update) / steps : std::log(counter(update) + 1) / std::log(steps);
  }
};

double read_total_steps(Section& params, const Arguments& arguments) {
  if (!arguments.total_steps) params.require("total_num_steps");
  return params.integer("total_num_steps", arguments.total_steps.value_or(1), not_negative);
}

Curve warmup_curve(Section& params, const Arguments& arguments, OptimizerConfig& optimizer, bool decays) {
  const double lr = optimizer.lr;
  const Warmup warmup(params, arguments);
  const double low = params.number("warmup_min_lr", 0, not_negative);
  // Beside a muon_lr, the flag is only the rate of Muon's Adam part, and the schedule is of the other.
  const std::optional<double> flag = arguments.learning_rate == lr ? arguments.learning_rate : std::nullopt;
  const double high = params.number("warmup_max_lr", lr, not_negative, {flag, "--learning_rate"});
  set_peak(optimizer, high);
  const double total = decays ? read_total_steps(params, arguments) : 0;
  return [=](double update) {
    const double left = std::max(0.0, (total - warmup.counter(update)) / std::max(1.0, total - warmup.steps));
    return std::lerp(low, high, warmup.active(update) ? warmup.progress(update) : decays ? left : 1);
  };
}

Curve cosine_curve(Section& params, const Arguments& arguments, double lr) {
  const Warmup warmup(params, arguments);
  const double start = params.number("warmup_min_ratio", 0, not_negative);
  const double floor = params.number("cos_min_ratio", 1e-4, not_negative);
  const double total = read_total_steps(params, arguments);
  return [=](double update) {
    if (warmup.active(update)) return update == 1 ? 0 : lr * std::lerp(start, 1.0, warmup.progress(update));
    const double x = std::min(1.0, (update - 1 - warmup.steps) / std::max(1.0, total - warmup.steps));
    return lr * std::lerp(floor, 1.0, (1 + std::cos(std::numbers::pi * x)) / 2);
  };
}

Curve range_test_curve(Section& params) {
  const double low = params.number("lr_range_test_min_lr", 1e-3, not_negative);
  const double size = params.number("lr_range_test_step_size", 2000, positive);
  const double rate = params.number("lr_range_test_step_rate", 1, not_negative);
  const bool staircase = params.boolean("lr_range_test_staircase", false);
  return [=](double update) {
    const double intervals = (update - 1) / size;
    return low * (1 + rate * (staircase ? std::floor(intervals) : intervals));
  };
}

Schedule one_cycle(Section& params, OptimizerConfig& optimizer) {
  params.require("cycle_min_lr");
  params.require("cycle_max_lr");
  const double low = params.number("cycle_min_lr", 0, not_negative);
  const double high = params.number("cycle_max_lr", 0, not_negative);
  set_peak(optimizer, high);
  const double up = params.number("cycle_first_step_size", 2000, positive);
  const double down = params.number("cycle_second_step_size", up, not_negative);
  const double stairs_up = params.number("cycle_first_stair_count", 0, not_negative);
  const double stairs_down = params.number("cycle_second_stair_count", stairs_up, not_negative);
  const double decay_steps = params.number("decay_step_size", 0, not_negative);
  const double lr_decay = params.number("decay_lr_rate", 0, not_negative);
  const bool cycles_momentum = params.boolean("cycle_momentum", true);
  const double least = params.number("cycle_min_mom", 0.8, below_one);
  const double most = params.number("cycle_max_mom", 0.9, below_one);
  const double momentum_decay = params.number("decay_mom_rate", 0, not_negative);
  return [=](std::int64_t update) {
    const double n = static_cast<double>(update - 1);
    double height = n <= up ? n / up : n < up + down ? (up + down - n) / down : 0;
    if (const double stairs = n <= up ? stairs_up : stairs_down; stairs > 0) {
      height = std::floor(height * stairs + 1e-9) / stairs;
    }
    const double past = decay_steps > 0 ? std::max(0.0, n - up - down) / decay_steps : 0;
    // DeepSpeed's first update has the least momentum, not the most.
    const double momentum = update == 1 ? least : std::lerp(most, least, height) * (1 + momentum_decay * past);
    return Scheduled{static_cast<float>(std::lerp(low, high, height) / (1 + lr_decay * past)),
                     cycles_momentum ? std::optional(static_cast<float>(momentum)) : std::nullopt};
  };
}

}  // namespace

void read_schedule(Section& top, const Arguments& arguments, Config& config) {
  const double lr = config.optimizer.lr;
  Curve curve = [lr](double) { return lr; };
  Section scheduler = top.section("scheduler");
  const bool has_section = !scheduler.is_empty();
  if (has_section || arguments.warmup_steps) {
    if (has_section) scheduler.require("type");
    const int type =
        scheduler.choice("type", {"WarmupLR", "WarmupDecayLR", "WarmupCosineLR", "LRRangeTest", "OneCycle"});
    Section params = scheduler.section("params");
    params.integer("last_batch_iteration", -1, {-1, -1, "and only -1 is implemented: checkpoints keep the position"});
    if (type >= 3 && arguments.warmup_steps) scheduler.error("type", "has no warm-up; leave out --warmup_steps");
    if (type >= 3 && arguments.learning_rate) scheduler.error("type", "sets its own rates; leave out --learning_rate");
    if (type < 0) params.ignore_the_rest();
    if (type == 0 || type == 1) curve = warmup_curve(params, arguments, config.optimizer, type == 1);
    if (type == 2) curve = cosine_curve(params, arguments, lr);
    if (type == 3) curve = range_test_curve(params);
    if (type == 4) config.schedule = one_cycle(params, config.optimizer);
  }
  if (config.optimizer.lr == 0 && config.optimizer.vector_lr > 0)
    top.error("optimizer", "has an adam_lr that is relative to its lr, which is 0");
  if (config.optimizer.lr == 0 &&
      std::ranges::any_of(config.groups, [](const auto& group) { return group.lr.has_value(); }))
    top.error("parameter_groups", "has an lr that is relative to the optimizer's, which is 0");
  if (config.schedule) return;
  config.schedule = [=](std::int64_t update) {
    return Scheduled{static_cast<float>(curve(static_cast<double>(update)))};
  };
}

}  // namespace ds
